"""Encoding large corpora, a large vocabulary, and using a model beside stock Keras. Four minutes."""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import write_zipf_text
from benchmarks.report import publish, timed, timed_encoding, timed_training
from dist_ptb.api import load
from dist_ptb.tasks.language import ptb
from dist_ptb.tasks.language.scaling import PLAIN_NETWORK

_AS_IN_KERAS = PLAIN_NETWORK | {"hidden_size": 320, "embedding_size": 160}  # A network of Keras's stock layers


def corpora(folder: Path) -> None:
    rows = []
    for words in 10_000_000, 100_000_000:
        path = write_zipf_text(folder / "large.txt", words, 300_000)
        timing = timed_encoding(path, tokens="word")
        rows.append(
            [
                f"Encode {words:,} words ({words / timing.seconds / 1e6:.1f} million a second)",
                f"{timing.seconds:.1f}",
                f"{timing.peak_gb:.2f}",
            ]
        )
    path = write_zipf_text(folder / "wide.txt", 1_500_000, 1_000_000)
    timing, result = timed_training(folder, data_path=path, vocab_size=200_000, min_count=1, epochs=0.2, **_AS_IN_KERAS)
    size = len((result["save_path"] / "vocab.txt").read_text().split())
    rows.append(
        [
            f"Train 0.2 epochs, validate and test with a vocabulary of {size:,}",
            f"{timing.seconds:.1f}",
            f"{timing.peak_gb:.2f}",
        ]
    )
    publish("corpora", ["On generated text, whole process", "Seconds", "Peak GB"], rows)


def fastest(work: Callable[[], Any]) -> float:
    """The first call compiles, so it never is."""

    def seconds() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return min(seconds() for _ in range(3))


def in_keras(model: Any, jit: bool) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The same weights in Keras's layers: a function that scores sentences, and one that samples."""
    import keras
    import tensorflow as tf

    w, start = model.scorer.weights, model.scorer.start
    lstm = keras.layers.LSTM(model.settings.hidden_size, return_sequences=True, return_state=True)
    lstm.build((None, None, model.settings.width))
    lstm.set_weights([w[f"layer0/{name}"].numpy() for name in ("input", "recurrent", "bias")])
    norm = keras.layers.LayerNormalization(epsilon=1e-5, center=False, scale=False)
    output = tf.transpose(w["embedding"])

    def logits(ids: tf.Tensor, state: Any) -> Any:
        outputs, *state = lstm(norm(tf.gather(w["embedding"], ids)), initial_state=list(state))
        return tf.reshape(outputs, [-1, outputs.shape[2]]) @ w["projection"] @ output + w["softmax_bias"], state

    @tf.function(jit_compile=jit, reduce_retracing=not jit)
    def batch_scores(inputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        found, _ = logits(inputs, [tf.repeat(part, tf.shape(inputs)[0], 0) for part in start])
        nats = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.reshape(tf.maximum(targets, 0), [-1]), found)
        return -tf.reduce_sum(tf.where(targets >= 0, tf.reshape(nats, tf.shape(targets)), 0), 1)

    def score(lines: list[str]) -> float:
        sentences = sorted((model.vocabulary.encode([*line.split(), "<eos>"])[0] for line in lines), key=len)
        total = 0.0
        for at in range(0, len(sentences), 32):
            targets = keras.utils.pad_sequences(sentences[at : at + 32], padding="post", value=-1)
            inputs = np.pad(targets[:, :-1].clip(0), [(0, 0), (1, 0)], constant_values=model.vocabulary.end)
            total += batch_scores(inputs, targets).numpy().sum()
        return total

    @tf.function(jit_compile=jit)
    def next_word(word: tf.Tensor, state: Any) -> Any:
        found, state = logits(word, state)
        return tf.random.categorical(found, 1, tf.int32), state

    def generate(words: int) -> list[str]:
        word, state, text = tf.constant([[model.vocabulary.end]]), list(start), []
        for _ in range(words):
            word, state = next_word(word, state)
            text.append(model.vocabulary.words[word.numpy()[0, 0]])
        return text

    return score, generate


def using(folder: Path) -> None:
    run = timed_training(folder, max_steps=300, **_AS_IN_KERAS)[1]["save_path"]
    (folder / "one.txt").write_text("the market fell sharply\n")
    cold, bare = (
        min(timed([sys.executable, *line]).seconds for _ in range(3))
        for line in (["-m", "dist_ptb.score", run, folder / "one.txt"], ["-c", "import tensorflow"])
    )
    model, lines = load(run), ptb.text("test").splitlines()
    peers = [in_keras(model, jit) for jit in (False, True)]
    np.testing.assert_allclose(
        peers[0][0](lines[:64]), sum(score.log_prob for score in model.score(lines[:64])), rtol=1e-4
    )
    times = {
        "`score`, PTB's test sentences": (
            82_430,
            fastest(lambda: list(model.score(lines))),
            min(fastest(lambda p=p: p[0](lines)) for p in peers),
        ),
        "`generate`": (
            2000,
            fastest(lambda: model.generate(words=2000)),
            min(fastest(lambda p=p: p[1](2000)) for p in peers),
        ),
    }
    rows = [
        [name, f"{words / ours:,.0f} words/s", f"Keras: {words / peer:,.0f}", f"{peer / ours:.2f}× the speed"]
        for name, (words, ours, peer) in times.items()
    ]
    rows.append(
        [
            "`score`, one sentence from cold",
            f"{cold:.2f} s",
            f"`import tensorflow`: {bare:.2f}",
            f"{cold / bare:.2f}× the time",
        ]
    )
    publish("using", ["A plain LSTM of 320", "dist_ptb", "Against", "Ratio"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        for part in sys.argv[1:] or ["corpora", "using"]:
            {"corpora": corpora, "using": using}[part](Path(scratch))
