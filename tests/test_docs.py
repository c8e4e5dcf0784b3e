"""Runs the examples in the README and the docs, shortened, so that they stay true."""

import re
import shlex
import sys

import pytest

from benchmarks import tables
from dist_ptb import api
from dist_ptb.__main__ import dispatch
from harness.jobs import ROOT
from harness.samples import generated_text

SHORT = {"hidden_size": 8, "embedding_size": 8, "epochs": 0.05}
_BLOCK = re.compile(r"```(sh|python)\n(.*?)```", re.S)
_COMMAND = re.compile(r"(?:dist-ptb |python -m dist_ptb\.)(?!install_horovod|horovodrun)(.*)")
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if _COMMAND.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    """Commands run in this process, without their launcher; other tests cover those."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for seed, name in enumerate(["my_text.txt", "more_text.txt"]):
        (tmp_path / name).write_text(generated_text(300, seed), encoding="utf-8")
    train = api.train
    monkeypatch.setattr(api, "train", lambda **given: train(**given | SHORT | {"cpu_replicas": 0}))
    for language, block in _BLOCK.findall(page.read_text()):
        if language == "python":
            exec(block, {})
        for line in _COMMAND.findall(block) if language == "sh" else []:
            monkeypatch.setattr(sys, "argv", ["dist-ptb", *shlex.split(line, comments=True)])
            try:
                dispatch()
            except SystemExit as stop:
                assert "--help" in line and stop.code == 0


def test_links_lead_somewhere_and_tables_are_filled():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        text = page.read_text()
        assert "-->\n<!-- end -->" not in text, page
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
            assert (page.parent / target).exists(), (page, target)


def test_a_benchmark_fills_its_own_table_and_nothing_else(tmp_path, monkeypatch):
    (tmp_path / "docs").mkdir()
    page, rest = tmp_path / "docs/page.md", "<!-- end -->\nProse\n<!-- two -->\n<!-- end -->\n"
    page.write_text("<!-- one -->\n" + rest)
    monkeypatch.setattr(tables, "DOCS", tmp_path / "docs")
    for value in 1, 2:
        tables.publish("one", ["x"], [[value]])
        assert page.read_text() == f"<!-- one -->\n| x |\n| --- |\n| {value} |\n" + rest
