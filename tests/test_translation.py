import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
import tensorflow as tf

from dist_ptb.api import load, train
from dist_ptb.errors import UserError
from dist_ptb.store.run import Run
from dist_ptb.tasks.translation.encoded import sentence_ids
from dist_ptb.tasks.translation.held_out import with_held_out
from dist_ptb.tasks.translation.lengths import padded
from dist_ptb.tasks.translation.model import likeliest
from dist_ptb.tasks.translation.network import Network
from dist_ptb.tasks.translation.pairs import given_pairs
from dist_ptb.tasks.translation.search import END_ID, beam_search
from harness.jobs import command
from harness.samples import PAIRS
from tests.support.steps import make_settings

pytestmark = pytest.mark.xdist_group("translation")


def read_pairs(settings):
    return with_held_out(given_pairs(settings))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {"hidden_size": 64, "embedding_size": 64, "batch_size": 16, "epochs": 16, "dropout": 0.1}
    return Path(train(**PAIRS, **settings, save_path=tmp_path_factory.mktemp("pairs"))["save_path"])


def test_it_learns_and_reports_sacrebleus_score(run):
    sources, references = zip(*read_pairs(make_settings(**PAIRS))["test"], strict=True)
    found = command("translate", run, stdin="\n".join(["", *sources])).stdout.splitlines()
    assert found[0] == "" and len(found) == 1 + len(sources)
    assert Run(run).result()["test_bleu"] == pytest.approx(
        sacrebleu.corpus_bleu(found[1:], [references], force=True).score
    )
    assert Run(run).result()["test_bleu"] > 60


def test_a_sentence_translates_the_same_alone_and_beside_long_ones(run):
    translator = load(run)
    lines = ["the cat sees the red door .", "a man " * 40, "today the child wants 猫", "the"]
    for beam in 1, 4:
        assert translator.translate(lines, beam) == [translator.translate([line], beam)[0] for line in lines]
    with pytest.raises(UserError, match="over 1000 subwords"):
        translator.translate(["word " * 2000])


@pytest.mark.parametrize(("attention", "cell"), [(True, "lstm"), (False, "gru")])
def test_padding_changes_nothing_and_decoding_is_the_trained_network(attention, cell):
    sizes = {"hidden_size": 6, "embedding_size": 5, "num_layers": 2}
    network, random = (
        Network(make_settings(**PAIRS | sizes | {"attention": attention, "cell": cell})),
        np.random.default_rng(0),
    )
    weights = {
        k: tf.constant(random.normal(0, 0.5, v.shape), "float32")
        for k, v in network.initial_weights(random, np.ones(9)).items()
    }
    source, target = [3, 4, END_ID], [5, 6, 7, END_ID]
    features = network.features(weights, *(tf.constant(padded([side, [2] * 11], 2)) for side in (source, target)))
    expected = features[:4, 0] @ tf.transpose(weights["embedding"]) + weights["softmax_bias"]
    encoded, state = network.encode(weights, tf.constant([source]))
    for time, word in enumerate([END_ID, *target[:-1]]):
        logits, state = network.next_logits(weights, encoded, tf.constant([[word]]), state)
        np.testing.assert_allclose(logits[0], expected[time], atol=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_a_wide_beam_finds_the_best_normalised_sequence(seed):
    words, limit, beam = 3, 4, 40
    table = np.log(np.random.default_rng(seed).dirichlet(np.ones(words), words))
    wide = np.pad(table, [(0, beam), (0, beam + 1 - words)], constant_values=-np.inf)
    steps = []

    def expand(ids, parents, kept):
        steps.append(ids)
        return np.broadcast_to(np.arange(beam + 1), (*ids.shape, beam + 1)), wide[ids]

    def score(sequence):
        return table[(END_ID, *sequence[:-1]), sequence].mean()

    bodies = (body for length in range(limit + 1) for body in itertools.product([0, 2], repeat=length))
    best = max(bodies, key=lambda body: score(body if len(body) == limit else (*body, END_ID)))
    ((first, *others),) = beam_search(expand, np.array([limit]), beam)
    assert first.ids == list(best) and all(other.score <= first.score for other in others)
    assert len(steps) == limit


def test_files_that_do_not_align_are_refused_with_both_counts(tmp_path):
    shutil.copytree(PAIRS["data_path"], tmp_path, dirs_exist_ok=True)
    config, english = make_settings(**PAIRS | {"data_path": str(tmp_path)}), tmp_path / "train.en"
    english.write_bytes(b"\xef\xbb\xbf" + english.read_bytes().replace(b"\n", b" \r\n") + b"\r\n")
    assert read_pairs(config) == read_pairs(make_settings(**PAIRS))
    english.write_bytes(b"\n".join(english.read_bytes().splitlines()[1:]) + b"\n")  # One lost, and one stray blank
    with pytest.raises(UserError, match=r"has 319 lines but .* has 320"):
        read_pairs(config)
    english.write_text("one line\n")
    with pytest.raises(UserError, match=r"has 1 lines but .* has 320"):
        read_pairs(config)


@pytest.mark.parametrize("count", [1, 6, 101])
def test_likeliest_is_top_k(count):
    logits = tf.constant(np.random.default_rng(count).normal(0, 3, (9, 640)), tf.float32)
    expected = tf.math.top_k(tf.nn.log_softmax(logits), count)
    np.testing.assert_allclose(likeliest(logits, count), expected, atol=1e-4)


def test_a_line_that_is_too_long_is_named_after_those_before_it_are_answered(run):
    done = command("translate", run, stdin="the cat\n\n" + "word " * 2000 + "\nthe door\n")
    assert (done.returncode, done.stdout.count("\n"), done.stderr.count("\n")) == (2, 2, 1)
    assert done.stderr.startswith("Line 3 ")


def test_nbest_has_the_networks_own_log_probabilities(run, tmp_path):
    lines, translator = ["the cat sees the red door .", ""], load(run)
    done = command("translate", run, "--nbest=3", "--json", f"--plot={tmp_path}/a.png", stdin="\n".join(lines) + "\n")
    first, blank = map(json.loads, done.stdout.splitlines())
    assert [first["translation"], blank["translation"]] == translator.translate(lines)
    assert len({own["translation"] for own in first["nbest"]}) == 3
    assert first["nbest"] == sorted(first["nbest"], key=lambda own: -own["score"])
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")

    source, target = sentence_ids(translator.tokenizer, [lines[0], first["translation"]])
    weights = {name: tf.constant(array) for name, array in Run(run).checkpoints.best().weights.items()}
    features = translator.network.features(weights, tf.constant([source]), tf.constant([target]))[:, 0]
    log_probs = tf.nn.log_softmax(features @ tf.transpose(weights["embedding"]) + weights["softmax_bias"]).numpy()
    assert first["log_prob"] == pytest.approx(log_probs[range(len(target)), target].sum(), abs=0.02)
    attention = translator.attention(lines[0])
    assert attention.shape == (2, len(target), len(source))
    np.testing.assert_allclose(attention.sum(2), 1, atol=1e-5)


def test_evaluate_gives_sacrebleus_scores_on_new_files(run, tmp_path):
    sources, references = zip(*read_pairs(make_settings(**PAIRS))["valid"], strict=True)
    (tmp_path / "a.en").write_text("\n".join(sources))
    (tmp_path / "a.de").write_text("\n".join(references))
    (tmp_path / "a.tsv").write_text("\n".join(map("\t".join, zip(sources, references, strict=True))))
    translator = load(run)
    found = json.loads(command("evaluate", run, tmp_path / "a.en", tmp_path / "a.de", "--json").stdout)
    assert found["chrf"] == pytest.approx(sacrebleu.corpus_chrf(translator.translate(sources), [references]).score)
    assert found == translator.evaluate(tmp_path / "a.tsv") and found["bleu"] == Run(run).result()["valid_bleu"]
    assert translator.evaluate()["bleu"] == Run(run).result()["test_bleu"]
