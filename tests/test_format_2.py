"""format_2/ must never be regenerated: every release has to open it.

Each run was stopped part-way. The expected values are what it gave then, and went on to give.
"""

import shutil
from pathlib import Path

import pytest

from dist_ptb.api import load, train
from harness.jobs import losses
from harness.samples import PAIRS, SALES, generated_text
from tests.support.marks import thorough

STORED = Path(__file__).with_name("format_2")


@pytest.mark.parametrize(("name", "expected"), [("language", 2.535719), ("characters", 3.235583)])
def test_a_language_model_scores_as_it_did(name, expected):
    assert load(STORED / name).evaluate()["bits_per_byte"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "measure", "expected"),
    [
        ("language", "test_bits_per_byte", (2.204829, 2.534338)),
        ("characters", "test_bits_per_byte", (2.987312, 2.128377)),
        thorough("translate", "valid_perplexity", (28.039990, 3.726341)),
        ("forecast", "test_mae", (21.859732, 0.262564)),
    ],
)
def test_it_resumes(tmp_path, name, measure, expected):
    (tmp_path / "text.txt").write_text(generated_text(300), encoding="utf-8")
    data = {"translate": PAIRS, "forecast": SALES}.get(name, {"data_path": tmp_path / "text.txt"})
    run = shutil.copytree(STORED / name, tmp_path / "run")
    result = train(save_path=run, data_path=data["data_path"])
    assert (result[measure], losses(run)[-1]) == pytest.approx(expected, rel=1e-3)
