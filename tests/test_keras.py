"""`api.fit`, against Keras's own training and against itself on other worker counts."""

import json
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from dist_ptb import api
from dist_ptb.errors import Diverged, UserError
from dist_ptb.training.messages import Layout
from harness.jobs import Job, losses
from tests.support.keras_model import build, examples, fit
from tests.support.marks import exhaustive

PLAIN_SGD = {"optimizer": "sgd", "learning_rate": 0.1, "schedule": "constant", "warmup_steps": 0, "max_grad_norm": 1e9}
X = np.random.default_rng(0).normal(size=(24, 3))
Y = X @ [1.0, -2, 0.5]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    model = build()
    return model, fit(model, save_path=tmp_path_factory.mktemp("fit"))


def regression(*middle):
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((3,)), *middle, layers.Dense(1)])


@pytest.mark.xdist_group("keras")
def test_the_model_holds_the_best_weights_and_every_row_is_validated(fitted):
    model, result = fitted
    loss, accuracy = model.evaluate(*examples(101, 1), batch_size=101, verbose=0)
    assert (result["valid_loss"], result["valid_accuracy"]) == pytest.approx((loss, accuracy), rel=1e-5)
    assert accuracy > 0.75 and (Path(result["save_path"]) / "curves.png").exists()
    for other in api.load(result["save_path"], model=build(seed=5)), build(seed=6):
        if other.get_weights()[0].tolist() != model.get_weights()[0].tolist():
            fit(other, save_path=result["save_path"])  # A finished run hands its weights over too.
        np.testing.assert_equal(other.get_weights(), model.get_weights())
    with pytest.raises(UserError, match="weights, but this model has 2"):
        api.load(result["save_path"], model=regression())


@pytest.mark.thorough
@pytest.mark.xdist_group("keras")
@pytest.mark.parametrize(
    ("launcher", "workers", "strategy", "options"),
    [
        exhaustive("horovodrun", 2, "horovod", []),
        ("horovodrun", 3, "horovod", []),
        ("TF_CONFIG", 2, "multi_worker", []),  # The model is built first, so the ring stands in.
        exhaustive("TF_CONFIG", 3, "auto", []),
        ("TF_CONFIG", 2, "multi_worker", ["--start"]),
        exhaustive("TF_CONFIG", 3, "multi_worker", ["--start"]),
    ],
)
def test_workers_follow_one_process_and_resume_on_another_count(fitted, tmp_path, launcher, workers, strategy, options):
    model, expected = fitted
    runs = [{"save_path": str(tmp_path / "run"), "strategy": strategy, "max_steps": 20}]
    job = Job(
        launcher,
        [[sys.executable, "-m", "tests.support.keras_model", json.dumps(runs), *options]] * workers,
        tmp_path / "job",
    )
    job.succeed()
    assert f"engine      {'ring' if launcher == 'TF_CONFIG' and not options else strategy}" in job.output(0)
    np.testing.assert_equal(*(dict(np.load(tmp_path / f"run-{rank}.npz")) for rank in (0, workers - 1)))
    resumed = build(seed=9)
    result = fit(resumed, save_path=tmp_path / "run", cpu_replicas=4 if workers == 3 else 0)
    assert losses(tmp_path / "run") == pytest.approx(losses(expected["save_path"]), rel=1e-4)
    assert result["valid_loss"] == pytest.approx(expected["valid_loss"], rel=1e-4)
    np.testing.assert_allclose(resumed.layers[3].moving_variance, model.layers[3].moving_variance, rtol=1e-3)


@pytest.mark.parametrize(("policy", "tolerance"), [("float32", 1e-5), ("mixed_bfloat16", 0.02)])
def test_a_large_embedding_travels_as_its_rows(tmp_path, monkeypatch, policy, tolerance):
    words, sizes, pack = np.random.default_rng(0).choice([3, 255, 256, 69_999], (24, 5)), [], Layout.pack
    monkeypatch.setattr(Layout, "pack", lambda *given: sizes.append((vector := pack(*given)).shape[0]) or vector)

    def trained_table(replicas):
        keras.utils.set_random_seed(0)
        stack = [layers.Embedding(70_000, 4, dtype=policy), layers.Flatten(), layers.Dense(1, dtype=policy)]
        model = keras.Sequential([keras.Input((5,), dtype="int32"), *stack])
        settings = PLAIN_SGD | {"batch_size": 8, "cpu_replicas": replicas, "save_path": tmp_path / str(replicas)}
        api.fit(model, (words, words[:, :1] % 2), loss="mse", **settings)
        return model.get_weights()[0]

    np.testing.assert_allclose(trained_table(3), trained_table(0), atol=tolerance / 5)
    assert 0 < max(sizes) < 500


class Shifted(layers.Layer):
    def call(self, sequence, extra):
        return sequence + extra[:, None, :1]

    def compute_mask(self, inputs, mask):
        return mask


def test_steps_are_keras_own_with_masks_weights_regularisers_and_frozen_layers(tmp_path):
    def make():
        keras.utils.set_random_seed(0)
        words, extra = keras.Input((7,), dtype="int32", name="words"), keras.Input((2,), name="extra")
        hidden = layers.Dense(4, trainable=False)(layers.Embedding(20, 4, mask_zero=True)(words))
        hidden = Shifted()(hidden, extra)
        dense = layers.Dense(2, kernel_regularizer="l2", kernel_constraint=keras.constraints.MaxNorm(0.5))
        return keras.Model({"words": words, "extra": extra}, dense(hidden))

    words, random = examples(24)[0], np.random.default_rng(0)
    data = {"words": words, "extra": random.normal(size=(24, 2))}, words % 2, random.random((24, 7))
    ours, theirs, loss = make(), make(), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    api.fit(ours, data, loss=loss, batch_size=12, epochs=2, shuffle=False, log_every=1, save_path=tmp_path, **PLAIN_SGD)
    assert not np.all(theirs(data[0])._keras_mask)
    theirs.compile(keras.optimizers.SGD(0.1), loss)
    expected = []
    for rows in [slice(12), slice(12, 24)] * 2:
        theirs.reset_metrics()
        expected.append(float(theirs.train_on_batch(*tf.nest.map_structure(lambda x, rows=rows: x[rows], data))))
    assert losses(tmp_path) == pytest.approx(expected, rel=1e-5)
    for found, weight in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(found, weight, atol=1e-6)


def test_moving_statistics_are_the_mean_of_the_groups(tmp_path):
    model = regression(layers.BatchNormalization(momentum=0.5))
    api.fit(model, (X, Y), loss="mse", batch_size=24, row_groups=3, shuffle=False, save_path=tmp_path)
    np.testing.assert_allclose(model.layers[0].moving_mean, 0.5 * X.mean(0), atol=1e-6)
    np.testing.assert_allclose(
        model.layers[0].moving_variance, 0.5 + 0.5 * X.reshape(3, 8, 3).var(1).mean(0), atol=1e-6
    )


def test_dropout_differs_between_groups_and_steps(tmp_path):
    """With one row repeated and a rate of 0, only the masks can make losses differ, or cancel out in their mean."""
    spreads = []
    for groups in 1, 8:
        settings = {"batch_size": groups, "row_groups": groups, "learning_rate": 0, "log_every": 1}
        keras.utils.set_random_seed(0)  # The spread depends on the weights too.
        model, run = regression(layers.Dense(50), layers.Dropout(0.5)), tmp_path / str(groups)
        api.fit(model, (np.ones((999, 3)), np.zeros(999)), loss="mae", max_steps=100, save_path=run, **settings)
        spreads.append(np.std(losses(run)))
    assert 0 < 2 * spreads[1] < spreads[0]


def test_memory_maps_functions_and_several_outputs(tmp_path):
    def make():
        keras.utils.set_random_seed(0)
        inputs = keras.Input((1,)), keras.Input((2,))
        joined = layers.Concatenate()(inputs)
        return keras.Model(inputs, {"value": layers.Dense(1)(joined), "sign": layers.Dense(1, "sigmoid")(joined)})

    np.save(tmp_path / "x.npy", X)
    (tmp_path / "x.npy").chmod(0o600)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    data = (mapped[:, :1], mapped[:, 1:]), {"value": Y[:, None], "sign": Y[:, None] > 0}
    common = {
        "loss": {"value": "mse", "sign": "bce"},
        "metrics": {"sign": [keras.metrics.AUC(name="auc")]},
        "log_every": 1,
    }
    result = api.fit(make(), data, batch_size=8, shuffle=False, save_path=tmp_path / "mapped", **common)

    def batch(step):
        return tf.nest.map_structure(lambda array: array[8 * (step - 1) : 8 * step], data)

    api.fit(make(), batch, steps_per_epoch=3, save_path=tmp_path / "function", **common)
    assert losses(tmp_path / "function") == losses(tmp_path / "mapped")
    assert 0 <= result["train_sign_auc"] <= 1 and result["train_value_loss"] > 0
    assert (tmp_path / "mapped/config.json").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_follows_float32(tmp_path, policy):
    for name in "float32", policy:
        keras.utils.set_random_seed(0)
        model = regression(layers.Dense(8, dtype=name))
        api.fit(
            model, (X, Y), loss="mse", batch_size=8, epochs=3, log_every=1, optimizer="muon", save_path=tmp_path / name
        )
    assert losses(tmp_path / policy) == pytest.approx(losses(tmp_path / "float32"), rel=0.03)


class Shaky(layers.Layer):
    def call(self, inputs):
        return inputs + tf.random.normal(tf.shape(inputs))


class Unseeded(layers.Layer):
    def call(self, inputs):
        return inputs + keras.random.normal(inputs.shape[1:])


class OwnStep(keras.Sequential):
    def train_step(self, data):
        return {}


@pytest.mark.parametrize(
    ("make", "changes", "message"),
    [
        (lambda: regression(Shaky(name="my_noise")), {}, "my_noise.* draws random numbers"),
        (
            lambda: keras.Sequential([layers.Reshape((3, 1)), layers.GRU(1, stateful=True, name="mine")]),
            {},
            "mine is stateful",
        ),
        (lambda: regression(Unseeded(name="my_noise")), {}, "my_noise.* draws from Keras's global generator"),
        (lambda: OwnStep([layers.Dense(1)]), {}, "OwnStep has its own train_step"),
        (regression, {"loss": keras.losses.MeanSquaredError(reduction="sum")}, "reduction='sum'"),
        (regression, {"loss": None}, "needs a loss"),
        (regression, {"data": tf.data.Dataset.range(3)}, "function of the step"),
        (regression, {"data": (X, Y[:5])}, r"\[5, 24\]"),
        (regression, {"row_groups": 2, "cpu_replicas": 3}, "only 2 groups"),
        (regression, {"hidden_size": 3}, "not of --task=keras"),
    ],
    ids=range(10),
)
def test_what_cannot_keep_the_promise_is_refused_by_name(tmp_path, make, changes, message):
    with pytest.raises(UserError, match=message):
        api.fit(make(), **{"data": (X, Y), "loss": "mse", "batch_size": 8} | changes, save_path=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_other_data_or_another_model_cannot_resume_a_run(tmp_path):
    settings = {"loss": "mse", "batch_size": 8, "max_steps": 1, "save_path": tmp_path}
    api.fit(regression(), (X, Y), **settings)
    with pytest.raises(UserError, match="data"):
        api.fit(regression(), (X, -Y), **settings)
    with pytest.raises(UserError, match="does not fit this model"):
        api.fit(regression(layers.Dense(2)), (X, Y), **settings)


def test_a_model_that_reads_text_and_keeps_its_compiled_loss(tmp_path):
    lines, labels = np.array(["a b c", "b c d", "x y", "y z z"] * 8), np.array([0, 0, 1, 1] * 8)
    words = layers.TextVectorization(output_sequence_length=3)
    words.adapt(lines)
    model = keras.Sequential([keras.Input((), dtype="string"), words, layers.Embedding(9, 1), layers.GlobalMaxPool1D()])
    model.compile(loss=lambda y, logits: keras.losses.binary_crossentropy(y, logits, from_logits=True))
    accuracy = keras.metrics.BinaryAccuracy("right", threshold=0)
    settings = {"batch_size": 8, "epochs": 5, "learning_rate": 0.1, "save_path": tmp_path}
    assert (
        api.fit(model, (lines, labels), validation_data=[lines[:7], labels[:7]], metrics=[accuracy], **settings)[
            "valid_right"
        ]
        == 1
    )


def test_a_run_with_no_validation_data_can_still_fail(tmp_path):
    with pytest.raises(Diverged, match=r"on its first batches.*call it again with"):
        api.fit(regression(), (X, Y), loss="mse", batch_size=8, learning_rate=900, save_path=tmp_path)
