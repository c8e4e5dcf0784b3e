import json
import math
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from dist_ptb.api import load, train
from dist_ptb.errors import UserError
from dist_ptb.store.run import Run
from dist_ptb.tasks.language import recurrence
from dist_ptb.tasks.language.cache import SIZE, Cache
from harness.jobs import command
from harness.samples import generated_text
from tests.support import reference

LINES = [*generated_text(90, seed=3).splitlines(), "", "never seen", "w1 " * 300]


@pytest.fixture(scope="module")
def model(tiny_run, tmp_path_factory):
    return load(shutil.copytree(tiny_run, tmp_path_factory.mktemp("moved") / "run"))


@pytest.fixture(scope="module")
def scores(model):
    return [score.log_prob for score in model.score(LINES)]


def next_word(model, words):
    """The reference's log-probabilities after an end mark and after each of `words`."""
    ids = model.vocabulary.encode(["<eos>", *words])[0]
    return reference.log_probabilities(model.settings, model.scorer.weights, ids[:, None], model.scorer.start)[0][:, 0]


def test_a_score_covers_the_first_word_and_the_end_mark(model, scores):
    for index in 0, -2, -1:
        words = LINES[index].split()
        targets = model.vocabulary.encode([*words, "<eos>"])[0]
        assert scores[index] == pytest.approx(next_word(model, words)[range(len(targets)), targets].sum(), rel=1e-5)


@given(chosen=st.lists(st.integers(0, len(LINES) - 1), max_size=80))
def test_scores_do_not_depend_on_order_repeats_or_batching(model, scores, chosen):
    found = [score.log_prob for score in model.score(LINES[index] for index in chosen)]
    assert found == pytest.approx([scores[index] for index in chosen], rel=1e-5)


def test_evaluate_equals_the_result_and_the_sum_of_scores(tiny_run, corpus, model):
    evaluated = json.loads(command("evaluate", tiny_run, "--json").stdout)
    assert evaluated["perplexity"] == pytest.approx(Run(tiny_run).result()["test_perplexity"], rel=1e-6)
    assert model.evaluate(corpus / "test.txt") == pytest.approx(evaluated, rel=1e-6)
    output = command("score", tiny_run, corpus / "test.txt", "--json", "--context").stdout
    lines = [json.loads(line) for line in output.splitlines()]
    assert len(lines) == 150 and sum(line["words"] for line in lines) == evaluated["words"]
    assert math.exp(-sum(line["log_prob"] for line in lines) / evaluated["words"]) == pytest.approx(
        evaluated["perplexity"]
    )


@pytest.mark.parametrize(("forget_bias", "folds_used"), [(None, {8}), (4.7, {1, 8}), (30.0, {1})])
def test_a_long_stream_is_exact_however_long_the_network_remembers(tiny_run, monkeypatch, forget_bias, folds_used):
    scorer = load(tiny_run).scorer
    if forget_bias:  # One unit holds its memory for about exp(forget_bias) words, and adds a little to it at each.
        weights = {name: tensor.numpy() for name, tensor in scorer.weights.items()}
        input_gate, forget_gate, candidate, _ = np.arange(4) * len(weights["layer0/recurrent"])
        for name in "layer0/input", "layer0/recurrent":
            weights[name][:, [input_gate, forget_gate, candidate]] = 0
        weights["layer0/bias"][[input_gate, forget_gate, candidate]] = -min(forget_bias, 9), forget_bias, 2
        scorer.weights = {name: tf.constant(array) for name, array in weights.items()}
    counts, folded = [], recurrence._folded
    monkeypatch.setattr(recurrence, "_folded", lambda *given: counts.append(len(found := folded(*given))) or found)

    ids = np.random.default_rng(0).integers(len(scorer.table), size=11_003, dtype=np.int32)
    found, state = scorer.running(ids, scorer.start)
    inputs = np.array([scorer.first, *ids[:-1]])[:, None]
    expected, expected_state = reference.log_probabilities(
        scorer.network.settings, scorer.weights, inputs, scorer.start
    )
    assert set(counts) == folds_used
    np.testing.assert_allclose(found, expected[range(len(ids)), 0, ids], atol=1e-3)
    np.testing.assert_allclose(state, expected_state, atol=1e-3)


def test_evaluating_in_blocks_changes_nothing(model, corpus, monkeypatch):
    whole = model.evaluate(corpus / "test.txt")
    monkeypatch.setattr("dist_ptb.text.reading.BLOCK_BYTES", 37)
    assert model.evaluate(corpus / "test.txt") == pytest.approx(whole, rel=1e-6)


def test_the_per_word_table(tiny_run, model):
    done = command("score", tiny_run, "--per_word", stdin="\ufeffü9 =1+1\r\n\r\nw2", env={"LC_ALL": "C"})
    header, *rows = (line.split("\t") for line in done.stdout.splitlines())
    assert header == ["line", "position", "word", "surprisal", "unknown"]
    assert [(r[0], r[2], r[4]) for r in rows] == [
        ("1", "ü9", "0"),
        ("1", "'=1+1", "1"),
        ("1", "<eos>", "0"),
        ("3", "w2", "0"),
        ("3", "<eos>", "0"),
    ]
    assert float(rows[3][3]) == pytest.approx(
        -next_word(model, [])[0, model.vocabulary.ids["w2"]] / math.log(2), abs=1e-3
    )


def test_score_answers_line_by_line_and_lets_its_reader_leave(tiny_run, scores):
    line = [sys.executable, "-m", "dist_ptb.score", tiny_run]
    with subprocess.Popen(line, stdin=-1, stdout=-1, stderr=-1, encoding="utf-8") as process:
        for index in 0, 1:
            print(LINES[index], file=process.stdin, flush=True)
            assert float(process.stdout.readline()) == pytest.approx(scores[index], abs=1e-3)
        process.stdout.close()
        print(LINES[2], file=process.stdin, flush=True)
        assert (process.wait(60), process.stderr.read()) == (0, "")


@pytest.mark.parametrize("tied", [True, False])
def test_generation_draws_from_the_scored_distribution(model, tiny, tmp_path, tied):
    if not tied:
        model = load(train(**tiny, tied=False, max_steps=150, save_path=tmp_path)["save_path"])
    probabilities = np.exp(next_word(model, ["w1", "w7"])[-1])
    drawn = Counter(model.generate("w1 w7", 1, seed=seed, allow_unknown=True).strip() or "<eos>" for seed in range(500))
    counts = np.array([drawn[word] for word in model.vocabulary.words])
    for group in np.split(np.argsort(-probabilities), [1, 2, 4, 20]):
        expected = 500 * probabilities[group].sum()
        assert abs(counts[group].sum() - expected) < 4 * math.sqrt(expected) + 1


def test_limits_on_sampling(model, tiny_run):
    probabilities = np.exp(next_word(model, ["w1"])[-1])
    order = np.argsort(-probabilities)
    likeliest = [model.vocabulary.words[index] for index in order]

    def drawn(**limits):
        return {model.generate("w1", 1, seed=seed, **limits).strip() or "<eos>" for seed in range(100)}

    assert drawn(temperature=0) == {likeliest[0]}
    assert drawn(top_k=2) == set(likeliest[:2])
    assert drawn(top_p=float(probabilities[order[:2]].sum()) + 0.001) == set(likeliest[:3])
    with pytest.raises(UserError):
        model.generate(top_p=0)
    text = model.generate("w1", 70, seed=4)
    assert len(text.replace("\n", " . ").split()) == 70
    assert command("generate", tiny_run, "--prompt=w1", "--words=70", "--seed=4").stdout.split() == [
        "w1",
        *text.split(),
    ]


@pytest.mark.thorough
def test_the_cache_is_a_distribution_over_the_past_and_helps_on_repeats(model, tmp_path):
    ids = model.vocabulary.encode(" ".join(LINES[:3]).split())[0]
    endings = [np.append(ids, word).astype(np.int32) for word in range(len(model.vocabulary))]
    last = [
        Cache(model.scorer, (8.0,), 0.3).score(own, model.scorer.start, model.vocabulary.end)[1][-1] for own in endings
    ]
    assert np.exp(last).sum() == pytest.approx(1, abs=1e-4)
    repeated = np.tile(ids, 10)
    static, mixed, _ = Cache(model.scorer, (20.0,), 0.3).score(repeated, model.scorer.start, model.vocabulary.end)
    assert mixed.sum() > 0.7 * static.sum()
    result = model.evaluate(cache=True)
    assert result["perplexity"] == pytest.approx(model.evaluate()["perplexity"], rel=1e-6)
    assert result["cache_perplexity"] < 1.02 * result["perplexity"]


def test_the_cache_attends_as_its_paper_says(model):
    ids = np.random.default_rng(0).integers(12, size=SIZE + 700, dtype=np.int32)
    seen, cache, scorer = [], Cache(model.scorer, (8.0,)), model.scorer
    scorer.running(ids, scorer.start, None, lambda features, _: seen.append(features))
    keys = np.vstack(seen).astype(float)
    keys /= np.linalg.norm(keys, axis=1, keepdims=True)
    _, first, state = cache.read(ids[:301], scorer.start, None)
    found = np.hstack([first, cache.read(ids[301:], state, ids[300])[1]])[0]
    for place in 1, 255, 256, 301, SIZE, SIZE + 1, SIZE + 699:
        past = slice(max(place - SIZE, 0), place)
        attention = np.exp(8 * keys[past] @ keys[place])
        assert found[place] == pytest.approx(attention @ (ids[past] == ids[place]) / attention.sum(), abs=1e-5)


CONSUMER = """
import json, sys, numpy, safetensors.numpy, tensorflow as tf
model = tf.saved_model.load("saved_model")
first = model.predict([["<eos>", "w1"]], model.start(1)["state"])
second = model.signatures["serving_default"](words=tf.constant([["never-seen"]]), state=first["state"])
sizes, *rows = (line.split(" ") for line in open("embeddings.txt", encoding="utf-8").read().splitlines())
vectors = numpy.array([row[1:] for row in rows], float)
assert vectors.shape == tuple(map(int, sizes))
table = safetensors.numpy.load_file("weights.safetensors")["embedding"]
assert "dist_ptb" not in sys.modules
log_probs = second["log_probs"][0, 0].numpy().tolist()
print(json.dumps([log_probs, [row[0] for row in rows], vectors.tolist(), table.tolist()]))
"""


@pytest.mark.thorough
def test_exports_open_without_dist_ptb(model, tiny_run, tmp_path):
    done = command("export", tiny_run, tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    log_probs, words, vectors, table = json.loads(
        subprocess.check_output([sys.executable, "-c", CONSUMER], cwd=tmp_path)
    )
    np.testing.assert_allclose(log_probs, next_word(model, ["w1", "<unk>"])[-1], atol=1e-4)
    assert words == model.vocabulary.words
    np.testing.assert_allclose([vectors, table], [model.scorer.weights["embedding"]] * 2, rtol=1e-6)
    with pytest.raises(UserError, match="not empty"):
        model.export(tmp_path)


def test_a_character_model(tiny, tmp_path):
    (tmp_path / "text.txt").write_text("春眠 不覚暁\n処処聞啼鳥\n" * 400, encoding="utf-8")
    settings = tiny | {"data_path": tmp_path / "text.txt", "tokens": "char", "epochs": 5}
    model = load(train(**settings, save_path=tmp_path / "run")["save_path"])
    assert model.generate("春", 8, temperature=0) == "眠 不覚暁\n処処"
