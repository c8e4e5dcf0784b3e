"""Models of untokenised text: subwords, bigrams, bits per byte, validations within an epoch, and `compare`."""

import csv
import io
import json
import math
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dist_ptb.api import load, train
from dist_ptb.store.metrics import parse_metrics
from dist_ptb.store.run import Run
from dist_ptb.tasks.language import scaling
from dist_ptb.tasks.language.settings import LanguageSettings
from dist_ptb.training.schedule import next_validation
from harness.jobs import command, losses
from harness.samples import PAIRS, SMALL_NETWORK
from tests.support import reference

pytestmark = pytest.mark.xdist_group("real text")
CHOICES = [["The owl", "My aunt", "A fox"], ["paints", "watches", "forgets"], ["the garden", "a lantern", "the café"]]


def sentences(count, seed=0):
    draw = random.Random(seed)
    return [" ".join(map(draw.choice, CHOICES)) + "." for _ in range(count)]


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    path = tmp_path_factory.mktemp("book") / "book.txt"
    path.write_text("".join(line + "\n" * (1 + i % 2) for i, line in enumerate(sentences(1500))), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def settings(book):
    sizes = {"bigram_rows": 499, "vocab_size": 330, "epochs": 6, "num_steps": 12, "dropout": 0}
    return {"data_path": str(book), **sizes, **SMALL_NETWORK}


@pytest.fixture(scope="module")
def run(settings, tmp_path_factory):
    return train(**settings, save_path=tmp_path_factory.mktemp("run"))["save_path"]


@pytest.fixture(scope="module")
def model(run):
    return load(run)


def test_bits_per_byte_reach_the_texts_entropy(run, model, tmp_path):
    result, text = Run(run).result(), "".join(f"{line}\n" for line in sentences(100, seed=1)).replace(".\n", ".\n\n", 1)
    assert model.evaluate()["bits_per_byte"] == pytest.approx(result["test_bits_per_byte"], rel=1e-6)
    entropy = (3 * math.log2(3) + 1) / (len("".join(sentences(1500)).encode()) / 1500 + 1.5)  # And a coin for the gap
    assert 0.8 * entropy < result["valid_bits_per_byte"] < 1.3 * entropy
    (tmp_path / "a.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    found = json.loads(command("evaluate", run, tmp_path / "a.txt", "--json").stdout)
    assert found["bits_per_byte"] == pytest.approx(-found["log_prob"] / math.log(2) / len(text.encode()))
    assert found["log_prob"] == pytest.approx(sum(s.log_prob for s in model.score(text.splitlines(), context=True)))


def test_a_word_model_with_unknown_words_gives_no_bits_per_byte(tiny_run):
    model = load(tiny_run)
    assert "bits_per_byte" in model.evaluate(["w1 w7"]) and "bits_per_byte" not in model.evaluate(["w1 never"])
    assert [score.unknown_words for score in model.score(["w1", "never w1 seen"])] == [0, 2]


def test_scores_with_bigrams_follow_the_reference(model):
    assert (
        np.abs(model.scorer.weights["bigrams"][:-1]).max() > 0.01
        and not model.scorer.weights["bigrams"].numpy()[-1].any()
    )
    line = " ".join(sentences(20))
    ids = model.tokenizer.encode(line + "\n").ids
    inputs = np.array([model.vocabulary.end, *ids[:-1]])[:, None]
    expected = reference.log_probabilities(model.settings, model.scorer.weights, inputs, model.scorer.start)[0]
    np.testing.assert_allclose(next(model.score([line])).log_probs, expected[range(len(ids)), 0, ids], atol=1e-4)


def test_training_reads_the_bigrams_that_scoring_does(run, settings, tmp_path):
    """With no update, a window's training loss is the score of its text."""
    text = " ".join(sentences(9, seed=5))
    data = {"train": [text], "valid": ["A fox"], "test": ["The owl"]}
    length = len(load(run).tokenizer.encode(text).ids)
    changes = {"batch_size": 1, "num_steps": length, "learning_rate": 0, "sampled_words": 0, "epochs": 1, "dropout": 0}
    tuned = load(train(data=data, init_from=run, **changes, precision="float32", save_path=tmp_path)["save_path"])
    ids = tuned.tokenizer.encode(f"\n{text}\n").ids[:, None]
    state = tuned.network.zero_state(1)
    state = (*state[:-1], state[-1] + tuned.vocabulary.end + 1)
    expected = -tuned.scorer.rows(ids[1:-1], ids[2:], state)[0].mean()
    assert losses(tmp_path) == [pytest.approx(expected, rel=1e-4)]


@pytest.mark.thorough
def test_bigrams_are_the_same_on_any_replica_count_and_after_a_resume(run, settings, tmp_path):
    train(**settings, cpu_replicas=3, max_steps=15, save_path=tmp_path)
    train(save_path=tmp_path, max_steps=30)
    assert losses(tmp_path) == pytest.approx(losses(run)[:30], rel=1e-4)


def test_a_misspelt_line_scores_lower_and_words_sum_to_their_line(model):
    right, wrong, nonsense = model.score(["The owl paints a lantern.", "The owl paints a lanturn.", "xq zzv"])
    assert right.log_prob > max(wrong.log_prob, nonsense.log_prob) + 10
    words = wrong.per_word()
    assert [word.word for word in words] == ["The", "owl", "paints", "a", "lanturn.", "<eos>"]
    assert sum(word.surprisal for word in words) == pytest.approx(-wrong.log_prob / math.log(2))
    assert max(words, key=lambda word: word.surprisal).word == "lanturn."


def test_a_table_keeps_its_other_columns(run, model, tmp_path):
    (tmp_path / "items.csv").write_text('item;word;Sentence\n-1;=x;"A fox; paints"\n2;y;My aunt\n')
    done = command("score", run, tmp_path / "items.csv", "--per_word", "--text_field=sentence")
    rows = list(csv.DictReader(io.StringIO(done.stdout), delimiter="\t"))
    assert [(row["item"], row["input_word"], row["word"]) for row in rows] == [
        *(("-1", "'=x", word) for word in ("A", "fox;", "paints", "<eos>")),
        *(("2", "y", word) for word in ("My", "aunt", "<eos>")),
    ]
    assert float(rows[5]["surprisal"]) == pytest.approx(next(model.score("My aunt")).per_word()[1].surprisal, abs=1e-3)


def test_records_before_a_bad_one_are_answered(run):
    done = command("score", run, "--json", "--text_field=t", stdin='{"t": "A fox", "words": "\\ud800"}\n{"t": 1}\n')
    assert json.loads(done.stdout)["input_words"] == "\ud800"
    assert done.returncode == 2 and "line 2" in done.stderr


def test_a_stray_cr_is_no_line_end(run):
    lines = command("score", run, "--json", stdin="The owl\nA fox\rpaints\nMy aunt\n").stdout.splitlines()
    assert [json.loads(line)["unknown_words"] for line in lines] == [0, 0, 0]


def test_generated_text_is_real_and_finishes_a_word(model):
    assert model.generate("A fox paints the gard", 0) == ""
    for typed in range(1, len("lantern")):
        assert model.generate("A fox paints a " + "lantern"[:typed], 1, temperature=0).startswith(
            "lantern"[typed:] + "."
        )
    assert model.generate("My aunt watches the caf", 1, temperature=0).startswith("é.")
    drawn = Counter(model.generate("The owl paints the ", 1, seed=seed).split(".")[0] for seed in range(60))
    assert min(drawn["garden"], drawn["café"]) > 15
    text = model.generate("", 60, seed=1, top_p=0.9)
    assert len(text.split()) + text.count("\n") == 60 and set(text.split("\n")[:-1]) <= {"", *sentences(999)}
    wild = model.generate("😀", 300, temperature=9, seed=0)
    assert not set(wild) & {*map(chr, range(9)), "\r", "\x1b", "▁", "\ufffd"} and "<0x" not in wild


def test_unk_is_printed_only_on_request(tiny_run):
    model, wild = load(tiny_run), {"words": 3000, "temperature": 50, "seed": 0}
    assert "<unk>" in model.generate(allow_unknown=True, **wild) and "<unk>" not in model.generate(**wild)


def test_text_without_lines_pays_for_no_end_mark(settings, tmp_path):
    (tmp_path / "line.txt").write_text(" ".join(sentences(1500)), encoding="utf-8")
    model = load(train(**settings | {"data_path": tmp_path / "line.txt"}, save_path=tmp_path / "run")["save_path"])
    words = next(model.score("The owl paints a lantern.")).per_word()
    assert words[-1].word == "lantern." and sum(word.surprisal for word in words) < 3 * math.log2(3) + 3


def test_each_validation_is_logged_once_and_drawn(settings, tmp_path):
    pictures = []

    def look(_):
        pictures.append((tmp_path / "curves.png").read_bytes())

    train(**settings, eval_every=7, max_steps=16, on_validation=look, save_path=tmp_path)
    train(save_path=tmp_path, max_steps=30, on_validation=look)
    records = parse_metrics((tmp_path / "validations.jsonl").read_bytes())
    assert [record["step"] for record in records] == [7, 14, 21, 28] and len(set(pictures)) == 4
    assert all(record["perplexity"] == pytest.approx(math.exp(record["loss"])) for record in records)
    assert len(losses(tmp_path)) == 30


@given(per_epoch=st.integers(1, 10**5), epochs=st.floats(0.01, 9))
def test_a_long_run_validates_several_times(per_epoch, epochs):
    settings, total, steps = LanguageSettings(), max(round(per_epoch * epochs), 1), [0]
    while steps[-1] < total:
        steps.append(next_validation(settings, steps[-1], per_epoch, total))
        assert steps[-2] < steps[-1] == next_validation(settings, steps[-1] - 1, per_epoch, total)
    assert steps[-1] == total and set(range(0, total, per_epoch)) <= set(steps)
    assert len(steps) > min(total // 1000, 4)


@pytest.mark.parametrize("preset", ["quick", "fast", "best"])
def test_defaults_follow_the_corpus_and_leave_the_users_alone(preset):
    def fitted(tokens, **given):
        settings = LanguageSettings(model=preset, **given)
        settings.fit_to_corpus(tokens)
        return settings

    assert fitted(scaling.PTB_WORDS).as_json() == LanguageSettings(model=preset).as_json()
    small, large = fitted(2000), fitted(10**9)
    assert small.epochs * (2000 // small.batch_size // small.num_steps) > 100
    assert large.batch_size >= 8 * 32 and large.hidden_size > small.hidden_size and large.dropout < small.dropout
    chosen = fitted(10**9, batch_size=large.batch_size // 16, hidden_size=7)
    assert (chosen.hidden_size, chosen.learning_rate) == (7, pytest.approx(large.learning_rate / 2))


@pytest.mark.parametrize(
    ("preset", "tokens", "size", "parts"),
    [
        ("fast", "subword", 10**5, {"affix_rows", "shortcut", "context_decay"}),
        ("fast", "subword", 10**7, set()),
        ("quick", "subword", 10**7, {"shortcut", "context_decay"}),
        ("best", "subword", 10**7, {"affix_rows", "shortcut", "context_decay"}),
        ("quick", "char", 10**5, set()),
    ],
)
def test_the_networks_extra_parts_follow_the_corpus(preset, tokens, size, parts):
    settings = LanguageSettings(model=preset, tokens=tokens)
    settings.fit_to_corpus(size)
    assert {part for part in scaling.PLAIN_NETWORK if getattr(settings, part)} == parts


def test_compare(run, tiny_run, tmp_path):
    done = command("compare", run, tiny_run, f"--plot={tmp_path}/both.png")
    rows = {line.split()[0]: line.split()[1:] for line in done.stdout.splitlines()[1:]}
    assert rows["--tokens"] == ["subword", "word"] and "--hidden_size" not in rows and "--save_path" not in rows
    assert float(rows["test_bits_per_byte"][0]) == pytest.approx(Run(run).result()["test_bits_per_byte"], rel=1e-4)
    assert "Perplexities do not compare" in done.stderr
    assert (tmp_path / "both.png").read_bytes().startswith(b"\x89PNG")
    (unfinished,) = map(json.loads, command("compare", "tests/format_1/language", "--json").stdout.splitlines())
    assert (unfinished["finished"], unfinished["steps"]) == (False, 40) and unfinished["valid_perplexity"] > 1


@pytest.mark.thorough
@pytest.mark.parametrize("tokens", ["word", "char"])
def test_the_translator_takes_any_tokens(tokens, tmp_path):
    train(**PAIRS, **SMALL_NETWORK, tokens=tokens, max_steps=2, batch_size=8, save_path=tmp_path)
    translator = load(tmp_path)
    assert translator.tokenizer.decode(translator.tokenizer.encode("the cat").ids) == "the cat"
    assert len(translator.tokenizer.encode("the cat").ids) == {"word": 2, "char": 7}[tokens]
    assert len(translator.translate(["the <eos> never-seen cat", ""])) == 2
