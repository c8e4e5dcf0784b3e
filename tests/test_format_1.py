"""format_1/ was written by version 0.1.0 and must never be regenerated: every release has to open it.

Each run was stopped part-way. The expected values are what that version gave, and went on to give.
"""

import shutil
from pathlib import Path

import pytest

from dist_ptb.api import load, train
from dist_ptb.store.run import Run
from dist_ptb.tasks.language.corpus_cache import load_corpus
from dist_ptb.tasks.language.settings import LanguageSettings
from harness.jobs import losses
from harness.samples import PAIRS, SALES, generated_text

STORED = Path(__file__).with_name("format_1")
SIZES = {"hidden_size": 6, "embedding_size": 4, "epochs": 2.0}


def resumed(name, folder, **settings):
    run = shutil.copytree(STORED / name, folder / "run")
    result = train(**settings, save_path=run)
    assert losses(run)[: len(losses(STORED / name))] == losses(STORED / name)
    return result, losses(run)[-1]


def test_the_language_model_scores_as_it_did():
    expected = {"perplexity": 7.67932, "words": 151, "unknown_words": 91}
    found = load(STORED / "language").evaluate()
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_the_language_model_resumes(tmp_path):
    (tmp_path / "text.txt").write_text(generated_text(300), encoding="utf-8")
    settings = SIZES | {"vocab_size": 60, "batch_size": 8, "num_steps": 10, "data_path": tmp_path / "text.txt"}
    result, _ = resumed("language", tmp_path, **settings)
    assert result["test_perplexity"] == pytest.approx(7.5967, rel=1e-3)


@pytest.mark.thorough
def test_the_translator_opens_and_resumes(tmp_path):
    assert load(STORED / "translate").translate(["the cat sees the red door ."]) == [""]  # All it has learned so far
    result, loss = resumed("translate", tmp_path, **PAIRS, **SIZES, vocab_size=300, batch_size=16, warmup_steps=2)
    assert (result["valid_perplexity"], loss) == pytest.approx((27.115437, 3.815893), rel=1e-5)


def test_the_forecaster_opens_and_resumes(tmp_path):
    expected = [472.706424, 458.001816, 442.279517, 283.674307, 299.978098, 339.556032]
    assert list(load(STORED / "forecast").forecast()["forecast"]) == pytest.approx(expected, rel=1e-5)
    result, loss = resumed("forecast", tmp_path, **SALES, hidden_size=4, embedding_size=4, horizon=3, batch_size=8)
    assert (result["test_mae"], loss) == pytest.approx((33.819367, 0.304193), rel=1e-5)


def test_save_path_alone_resumes_it_twice_and_it_then_has_an_identity(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Format 1 stored the data's path as it was typed.
    Path("text.txt").write_text(generated_text(300), encoding="utf-8")
    run = shutil.copytree(STORED / "language", tmp_path / "run")
    train(save_path=run, max_steps=45, precision="float32")
    assert {Run(run).checkpoints.read(step).run_id for step in (40, 45)} == {"", Run(run).record["run_id"]}
    assert train(save_path=run)["test_perplexity"] == pytest.approx(7.5967, rel=1e-3)


def test_a_fine_tuned_run_of_the_tutorials_recipe_resumes_without_its_parent(tmp_path):
    (tmp_path / "text.txt").write_text(generated_text(300, seed=1), encoding="utf-8")
    result, loss = resumed("tuned", tmp_path, data_path=tmp_path / "text.txt")
    assert (result["test_perplexity"], loss) == pytest.approx((8.64074, 1.673529), rel=1e-4)


@pytest.mark.parametrize(
    ("changes", "tokens", "fingerprint"),
    [
        ({}, "char", "ca61e05d87ed"),
        ({"\n": " "}, "word", "5177a0ffb959"),
        ({"\n": " "}, "char", "49977d12608b"),
        ({"1 ": "1\r", "\n": "\n\n "}, "word", "86c56483d0fb"),
        ({"1 ": "1\r", "\n": "\n\n "}, "char", "55f2219816fb"),
    ],
)
def test_its_text_gives_the_ids_that_it_did(tmp_path, changes, tokens, fingerprint):
    text = generated_text(300)
    for old, new in changes.items():
        text = text.replace(old, new)
    (tmp_path / "text.txt").write_bytes(text.encode())
    settings = LanguageSettings(data_path=str(tmp_path / "text.txt"), tokens=tokens, legacy_text=True)
    assert load_corpus(settings).fingerprint.startswith(fingerprint)
