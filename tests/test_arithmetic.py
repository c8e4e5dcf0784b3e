"""The tuned code path against NumPy in float64."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from dist_ptb.engines.base import Engine
from dist_ptb.nn.compiled import flat, graph
from dist_ptb.nn.dropout import Noise, dropout
from dist_ptb.nn.softmax import log_probability, softmax_loss
from dist_ptb.presets import configure
from dist_ptb.tasks.base import Lane
from dist_ptb.tasks.language.network import Network
from dist_ptb.tasks.language.task import create
from dist_ptb.training.messages import Layout
from dist_ptb.training.optimizers import Muon
from dist_ptb.training.schedule import learning_rate
from dist_ptb.training.step import Stepper
from tests.support import reference

SINGLE = Engine("single", ["/device:CPU:0"])


def make_task(**settings):
    return create(configure(settings), settings)


@pytest.mark.parametrize(("cell", "tied"), [("lstm", 0), ("lstm", 1), ("gru", 1), ("elman", 0), ("jordan", 1)])
def test_loss_state_and_gradients(cell, tied):
    sizes = {"hidden_size": 4, "embedding_size": 3, "num_layers": 2, "init_scale": 0.7}
    config, random = configure({"cell": cell, "tied": bool(tied), **sizes}), np.random.default_rng(0)
    network = Network(config)
    weights = network.initial_weights(random, np.ones(7))
    weights |= {f"state{part}": random.normal(size=(2, 4)).astype("f") for part in range(network.state_parts)}
    inputs, targets = random.integers(7, size=(2, 5, 2), dtype=np.int32)

    def state_in(weights):
        return tuple(weights[f"state{part}"] for part in range(network.state_parts))

    @graph
    def tuned(weights):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            features, state = network.features(weights, tf.constant(inputs), state_in(weights))
            loss = softmax_loss(flat(features), weights[network.output_table], weights["softmax_bias"], targets.ravel())
        return loss, state, tape.gradient(loss, weights)

    loss, state, gradients = tuned(weights)
    expected_loss, expected_state = reference.nats(config, weights, inputs, targets, state_in(weights))
    assert loss.numpy() == pytest.approx(expected_loss, rel=1e-5)
    np.testing.assert_allclose(state, expected_state, atol=1e-5)
    expected = reference.gradients(lambda w: reference.nats(config, w, inputs, targets, state_in(w))[0], weights)
    for name in weights:
        np.testing.assert_allclose(gradients[name], expected[name], rtol=1e-3, atol=2e-5, err_msg=name)


@pytest.mark.parametrize("many_words", [1, 99])
def test_smoothing_and_padding_in_both_layouts(monkeypatch, many_words):
    monkeypatch.setattr("dist_ptb.nn.softmax._MANY_WORDS", many_words)
    random = np.random.default_rng(1)
    inputs = {name: random.normal(size=shape).astype("f") for name, shape in {"x": (4, 3), "w": (5, 3), "b": 5}.items()}
    targets, real = np.array([0, 4, 2, 1], np.int32), np.array([1, 1, 0, 1], "f")

    def expected(own):
        logits = own["x"] @ own["w"].T + own["b"]
        log_p = logits - np.log(np.exp(logits).sum(1, keepdims=True))
        return -real @ (0.9 * log_p[range(4), targets] + 0.1 * log_p.mean(1))

    tensors = tf.nest.map_structure(tf.constant, inputs)
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        loss = softmax_loss(*tensors.values(), targets, real, 0.1)
    assert loss.numpy() == pytest.approx(expected(inputs), rel=1e-5)
    found = tape.gradient(loss, tensors)
    for name, gradient in reference.gradients(expected, inputs).items():
        np.testing.assert_allclose(found[name], gradient, atol=1e-5)


@given(st.integers(0, 99), st.sampled_from([0.1, 3.0, 30.0]))
def test_log_probabilities_hold_for_logits_far_past_the_range_of_exp(seed, scale):
    random = np.random.default_rng(seed)
    features, table = (scale * random.normal(size=(2, 9, 4))).astype("f")
    bias, targets = random.uniform(-60, 0, 9).astype("f"), np.arange(9, dtype=np.int32)
    logits = features.astype(float) @ table.T + bias
    expected = logits[targets, targets] - np.logaddexp.reduce(logits, 1)
    np.testing.assert_allclose(
        log_probability(features, table, bias, targets), expected, atol=1e-5 * (4 + scale**2 * 4)
    )


@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16, tf.float16])
def test_a_message_carries_float32_numbers_exactly(dtype):
    layout = Layout({"a": (2, 3), "b": (1,)}, 3, dtype)
    numbers = np.array([[1e9 + 64, 1 / 3, 0, np.nan], [0, 1e-9, 1, 0], [0, 0, 1, 0]], "f")
    gradients = {"a": tf.reshape(tf.range(6.0), [2, 3]), "b": tf.ones(1)}
    found, sums = layout.unpack(sum(layout.pack(gradients, own, index) for index, own in enumerate(numbers)))
    np.testing.assert_array_equal(sums, numbers.sum(0))
    np.testing.assert_array_equal(found["a"], 3 * gradients["a"])


def test_two_steps_of_the_tutorials_recipe(corpus):
    """Summed over the window, averaged over rows, repeated words merged, clipped, and the state carried."""
    task = make_task(model="test", data_path=str(corpus), vocab_size=12, batch_size=3, num_steps=4, init_scale=0.5)
    stepper = Stepper(task, SINGLE, tf.float32, lanes=2)
    stepper.trace()
    weights, state = task.initial_weights(), np.zeros((2, 3, 2))
    for step in 1, 2:
        ids = task.windows[step - 1].T

        def run(weights, ids=ids, state=state):
            return reference.nats(task.config, weights, ids[:-1], ids[1:], state)

        loss, state = run(weights)
        gradients = reference.gradients(lambda own: run(own)[0] / 3, weights)
        norm = np.sqrt(sum((gradient**2).sum() for gradient in gradients.values()))
        assert norm > task.config.max_grad_norm
        weights = {name: array - gradients[name] / norm for name, array in weights.items()}
        result = stepper(step, [False] * 3)
        assert (result.loss, result.grad_norm) == pytest.approx((loss / 12, norm), rel=1e-4)
    for name, found in stepper.weights(np.asarray).items():
        np.testing.assert_allclose(found, weights[name], atol=1e-5)


@pytest.mark.parametrize(
    ("model", "parameters", "rates"),
    [
        ("small", 4_651_600, {4: 1, 5: 0.5, 13: 0.5**9}),
        ("medium", 19_775_200, {6: 1, 8: 0.64}),
        ("large", 66_022_000, {14: 1, 15: 1 / 1.15}),
    ],
)
def test_the_tutorials_sizes_and_rates(model, parameters, rates):
    config = configure({"model": model})
    weights = Network(config).initial_weights(np.random.default_rng(0), np.ones(10_000))
    assert sum(array.size for array in weights.values()) == parameters
    assert {epoch: learning_rate(config, 10 * epoch, 10, 999) for epoch in rates} == pytest.approx(rates)


@pytest.mark.parametrize(("rows", "window"), [(1, 50), (7, 3)])
def test_a_uniform_model_has_the_vocabularys_perplexity(corpus, rows, window):
    task = make_task(model="test", data_path=str(corpus), batch_size=rows, num_steps=window)
    zeros = {name: tf.zeros_like(array) for name, array in task.initial_weights().items()}
    for workers in 1, 3:
        loss, count = np.sum([task.validate(zeros, worker, workers) for worker in range(workers)], axis=0)
        assert count == len(task.corpus.splits["valid"])
        assert np.exp(loss / count) == pytest.approx(len(task.corpus.vocabulary), rel=1e-5)


@pytest.mark.parametrize("shape", [(16, 64), (64, 16)])
def test_muon_points_along_the_orthogonal_factor(shape):
    random = np.random.default_rng(0)
    left, _, right = np.linalg.svd(random.normal(size=shape), full_matrices=False)
    momentum = ((left * np.geomspace(1, 0.02, 16)) @ right).astype("f")
    slots = Muon().slots(shape) | {"momentum": momentum, "unit_square": np.full(shape[1], 1e6, "f")}
    direction, _ = Muon().direction(tf.zeros(shape), slots | Muon().refresh(slots), 1.0)
    assert np.linalg.norm(direction) == pytest.approx(Muon.RATE * 4, rel=1e-3)
    assert np.vdot(direction, left @ right) / (Muon.RATE * 16) > 0.95


def test_dropout_is_fair_and_follows_the_global_row():
    def mask(key, first_row, rows, site="a"):
        return dropout(tf.ones((20, rows, 100)), 0.3, Noise(tf.constant(key), tf.constant(first_row)), site).numpy()

    whole = mask(5, 0, 30)
    assert np.unique(whole) == pytest.approx([0, 1 / 0.7])
    assert whole.mean() == pytest.approx(1, abs=0.01)
    assert (mask(5, 13, 17) == whole[:, 13:]).all()
    for other in mask(6, 0, 30), mask(5, 0, 30, "b"), *(np.roll(whole, 1, axis) for axis in range(3)):
        assert abs(np.corrcoef(whole.ravel(), other.ravel())[0, 1]) < 0.02


def run_steps(task, dtype, steps, compile_whole=False, prepare=lambda stepper: None):
    stepper = Stepper(task, SINGLE, dtype, 1)
    stepper.compile_whole = compile_whole
    prepare(stepper)
    stepper.trace()
    return [stepper(step, [False] * 3) for step in range(1, steps + 1)], stepper


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16])
def test_16_bits_follow_float32_when_compiled_whole_as_on_a_gpu(tiny, dtype):
    task = make_task(**tiny)
    found, expected = run_steps(task, dtype, 25, compile_whole=True)[0], run_steps(task, tf.float32, 25)[0]
    assert [result.loss for result in found] == pytest.approx([result.loss for result in expected], rel=0.01)


def test_float16_skips_a_step_that_overflows(tiny):
    task = make_task(**tiny)
    (result,), stepper = run_steps(task, tf.float16, 1, prepare=lambda s: s.replicas[0].loss_scale.assign(2.0**20))
    assert not np.isfinite(result.grad_norm)
    assert stepper.replicas[0].loss_scale.numpy() == 2.0**19
    for name, array in task.initial_weights().items():
        assert (stepper.weights(np.asarray)[name].numpy() == array).all()


def test_towers_average_the_logits_of_networks_that_learn_alone(tiny):
    settings = tiny | {"dropout": 0.0, "sampled_words": 0, "init_scale": 0.3}
    pair, one = make_task(**settings, towers=2), make_task(**settings)
    weights, rows = pair.initial_weights(), pair.batch(1).rows
    first = {name: weights[name] for name in one.initial_weights()} | {"embedding": weights["embedding"][:, :16]}
    second = {name: weights.get(f"tower1/{name}", weights[name]) for name in first}
    second["embedding"] = weights["embedding"][:, 16:]

    def loss_and_gradients(task, arrays):
        tensors = tf.nest.map_structure(tf.constant, arrays)
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            loss, _ = task.loss(tensors, Lane(rows, {}, task.network.zero_state(11), None, rows, None))
        return loss.numpy(), tape.gradient(loss, tensors)

    (loss, gradients), *alone = map(loss_and_gradients, [pair, one, one], [weights, first, second])
    assert loss == pytest.approx((alone[0][0] + alone[1][0]) / 2, rel=1e-5)
    np.testing.assert_allclose(gradients["tower1/layer0/recurrent"], alone[1][1]["layer0/recurrent"], atol=1e-5)

    ids = rows["inputs"][:, 0]
    mean = (
        sum(reference.log_probabilities(one.config, w, [ids], np.zeros((2, 11, 24)))[0][0] for w in (first, second)) / 2
    )
    logits, _ = pair.network.next_logits(weights, ids, pair.network.zero_state(11))
    np.testing.assert_allclose(tf.nn.log_softmax(logits), tf.nn.log_softmax(mean), atol=1e-4)
