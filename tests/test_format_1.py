"""format_1/ was written by version 0.1.0 and must never be regenerated: every release has to open it.

It is the run of SETTINGS on `generated_text(300)`, stopped at step 40 of 64.
"""

import shutil
from pathlib import Path

import pytest

from dist_ptb.api import load, train
from tests.support.jobs import losses
from tests.support.samples import generated_text

STORED = Path(__file__).with_name("format_1")
SETTINGS = {"hidden_size": 6, "embedding_size": 4, "vocab_size": 60, "batch_size": 8, "num_steps": 10, "epochs": 2.0}


def test_it_scores_as_it_did():
    assert load(STORED).evaluate() == pytest.approx(
        {"perplexity": 7.67932, "words": 151, "unknown_words": 91}, rel=1e-4
    )


def test_it_resumes(tmp_path):
    (tmp_path / "text.txt").write_text(generated_text(300), encoding="utf-8")
    run = shutil.copytree(STORED, tmp_path / "run")
    result = train(**SETTINGS, data_path=tmp_path / "text.txt", save_path=run)
    assert losses(run)[:4] == losses(STORED)
    assert result["test_perplexity"] == pytest.approx(7.5967, rel=1e-3)
