"""Runs the examples in the README and the docs, shortened, so that they stay true."""

import re
import shlex
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from benchmarks import tables
from benchmarks.report import timed
from dist_ptb import api
from dist_ptb.__main__ import dispatch
from dist_ptb.store.run import Run
from dist_ptb.tasks.language import ptb
from harness import reference
from harness.jobs import ROOT
from harness.samples import generated_text
from tests.support.marks import thorough

SHORT = {"hidden_size": 8, "embedding_size": 8, "num_layers": 1, "cpu_replicas": 0}
_BLOCK = re.compile(r"```(sh|python)\n(.*?)```", re.S)
_COMMAND = re.compile(r"(?:dist-ptb |python -m dist_ptb\.)(?!install_horovod|horovodrun|doctor)(.*)")
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if _BLOCK.search(page.read_text())]
# What each command must print
OUTPUTS = {
    "train": r"test perplexity \d|test BLEU \d|held-out MAE|Saved at step 20,",
    "evaluate": r'perplexity"?:? \d|^chrf \d|^\(all\),\d',
    "score": r"^-\d+\.\d{4}$|^1\t1\t\S+\t\d",
    "generate": r"\Athe[\s\S]*\w",
    "compare": r"^test_perplexity +\d",
    "export": r"\A\Z",
    "translate": r"\A(.*\n){320}\Z",
    "forecast": r"\Aunique_id,ds,forecast,lo_80,hi_80,mean\numbrellas,2025-01-01,\d",
}


@pytest.mark.parametrize("page", [PAGES[0], *map(thorough, PAGES[1:])], ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch, capsys):
    """Commands run in this process, without their launcher, and with generated text in place of PTB."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for seed, name in enumerate(["my_text.txt", "more_text.txt"]):
        (tmp_path / name).write_text(generated_text(300, seed), encoding="utf-8")
    monkeypatch.setattr(ptb, "text", lambda split: generated_text(300, len(split) + ord(split[0])))
    train, runs = api.train, []

    def shortened(**given):
        if isinstance(given.get("task", ""), str):
            given = ({} if Path(given.get("save_path", "new")).exists() else {"epochs": 2}) | given
            given |= SHORT | ({"epochs": 0.05} if "task" in given else {"num_steps": 4})
        runs.append(train(**given))
        return runs[-1]

    monkeypatch.setattr(api, "train", shortened)
    names = {}  # A page's examples build on each other.
    for language, block in _BLOCK.findall(page.read_text()):
        for line in re.findall("^printf .*", block, re.MULTILINE):
            subprocess.run(line, shell=True, check=True)
        if language == "python":
            exec(block, names)
            assert capsys.readouterr().out or "assert " in block or "print(" not in block
        for line in _COMMAND.findall(block) if language == "sh" else []:
            words = shlex.split(line, comments=True)
            monkeypatch.setattr(sys, "argv", ["dist-ptb", *words])
            with pytest.raises(SystemExit, match="0") if "--help" in words else nullcontext():
                dispatch()
            expected = "--hidden_size=" if "--help" in words else OUTPUTS[words[0]]
            assert re.search(expected, capsys.readouterr().out, re.MULTILINE), line
            for made in re.findall(r"(?:--plot=|--predictions=|^export \S+ )(\S+)", line):
                assert (tmp_path / made).exists()
    assert all(Run(run["save_path"]).checkpoints.steps() for run in runs)


def test_the_references_are_current():
    for name, content in reference.pages().items():
        assert (ROOT / "docs" / name).read_text() == content, "Run `python -m harness.reference`."


def test_links_lead_somewhere_and_tables_are_filled():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        text = page.read_text()
        assert "-->\n<!-- end -->" not in text, page
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", text):
            linked = page.parent / target if target else page
            assert linked.exists(), (page, target)
            if anchor:
                headings = re.findall("^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", line).replace(" ", "-") for line in headings], (page, anchor)


def test_a_benchmark_fills_its_own_table_and_nothing_else(tmp_path, monkeypatch):
    (tmp_path / "docs").mkdir()
    page, rest = tmp_path / "docs/page.md", "<!-- end -->\nProse\n<!-- two -->\n<!-- end -->\n"
    page.write_text("<!-- one -->\n" + rest)
    monkeypatch.setattr(tables, "PAGE", page)
    for value in 1, 2:
        tables.publish("one", ["x"], [[value]])
        assert page.read_text() == f"<!-- one -->\n| x |\n| --- |\n| {value} |\n" + rest


def test_a_benchmark_reports_the_commands_own_peak_memory():
    """This process, which holds TensorFlow, is far larger."""
    assert 0.1 < timed([sys.executable, "-c", "b'x' * 100_000_000"]).peak_gb < 0.15
