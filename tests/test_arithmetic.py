"""The tuned code path against NumPy in float64."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_ptb.nn.compiled import flat, graph
from dist_ptb.nn.dropout import Noise, dropout
from dist_ptb.nn.scan import scan
from dist_ptb.nn.softmax import log_probability, softmax_loss
from dist_ptb.tasks.language import affixes, context
from dist_ptb.tasks.language.network import Network
from dist_ptb.tasks.sparse import SparseShard
from dist_ptb.training.messages import Layout
from dist_ptb.training.optimizers import AdamW, Muon
from dist_ptb.training.schedule import learning_rate
from dist_ptb.training.shares import Shares
from dist_ptb.training.snapshots import whole_weights
from tests.support import reference
from tests.support.steps import make_settings, make_stepper, make_task


@pytest.mark.parametrize(("cell", "tied"), [("lstm", 0), ("lstm", 1), ("gru", 1), ("elman", 0), ("jordan", 1)])
def test_loss_state_and_gradients(cell, tied):
    sizes = {"hidden_size": 4, "embedding_size": 3, "num_layers": 2, "init_scale": 0.7, "affix_rows": 0}
    config, random = make_settings(**{"cell": cell, "tied": bool(tied), **sizes}), np.random.default_rng(0)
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
    expected = reference.gradients(
        lambda w: reference.nats(config, w, inputs, targets, state_in(w), weights)[0], weights
    )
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
    layout = Layout({"a": (2, 3), "b": (1,)}, tuple("wxyz"), 3, dtype)
    numbers = np.array([[1e9 + 64, 1 / 3, 0, np.nan], [0, 1e-9, 1, 0], [0, 0, 1, 0]], "f")
    gradients = {"a": tf.reshape(tf.range(6.0), [2, 3]), "b": tf.ones(1)}
    vectors = (layout.pack(gradients, dict(zip("wxyz", row, strict=True)), index) for index, row in enumerate(numbers))
    found, sums = layout.unpack(sum(vectors))
    np.testing.assert_array_equal(list(sums.values()), numbers.sum(0))
    np.testing.assert_array_equal(found["a"], 3 * gradients["a"])


def test_two_steps_of_the_tutorials_recipe(corpus):
    """Summed over the window, averaged over rows, repeated words merged, clipped, and the state carried."""
    task = make_task(model="test", data_path=str(corpus), vocab_size=12, batch_size=3, num_steps=4, init_scale=0.5)
    stepper = make_stepper(task)
    weights, state = task.initial_weights(), np.zeros((2, 3, 2))
    for step in 1, 2:
        ids = task.windows[step - 1].T

        def run(weights, ids=ids, state=state):
            return reference.nats(task.settings, weights, ids[:-1], ids[1:], state)

        loss, state = run(weights)
        gradients = reference.gradients(lambda own: run(own)[0] / 3, weights)
        norm = np.sqrt(sum((gradient**2).sum() for gradient in gradients.values()))
        assert norm > task.settings.max_grad_norm
        weights = {name: array - gradients[name] / norm for name, array in weights.items()}
        (result,) = stepper.run(range(step, step + 1))
        assert (result.loss, result.grad_norm) == pytest.approx((loss / 12, norm), rel=1e-4)
    for name, found in whole_weights(stepper, np.asarray).items():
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
    config = make_settings(**{"model": model})
    weights = Network(config).initial_weights(np.random.default_rng(0), np.ones(10_000))
    assert sum(array.size for array in weights.values()) == parameters
    assert {epoch: learning_rate(config, 10 * epoch, 10, 999) for epoch in rates} == pytest.approx(rates)


@pytest.mark.parametrize(("rows", "window"), [(1, 50), (7, 3)])
def test_a_uniform_model_has_the_vocabularys_perplexity(corpus, rows, window):
    task = make_task(model="test", data_path=str(corpus), batch_size=rows, num_steps=window)
    sums = task.validate({name: tf.zeros_like(array) for name, array in task.initial_weights().items()}, 0, 1)
    assert np.exp(sums["loss"] / sums["count"]) == pytest.approx(len(task.corpus.vocabulary), rel=1e-5)


@pytest.mark.parametrize("workers", [1, 3, 23])
def test_validation_scores_every_word_once_in_20_rows(tiny, workers):
    task = make_task(**tiny, init_scale=0.5)
    weights, ids = task.initial_weights(), task.corpus.splits["valid"]
    inputs, length = np.array([task.corpus.vocabulary.end, *ids[:-1]]), -(-len(ids) // 20)
    rows = (slice(start, start + length) for start in range(0, len(ids), length))
    zeros, whole = np.zeros((3, 1, 24)), reference.with_affixes(weights, task._affixes)
    expected = sum(reference.nats(task.settings, whole, inputs[r, None], ids[r, None], zeros)[0] for r in rows)
    sums = [task.validate(tf.nest.map_structure(tf.constant, weights), rank, workers) for rank in range(workers)]
    assert sum(part["count"] for part in sums) == len(ids)
    assert sum(part["loss"] for part in sums) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("decay_all_rows", [False, True])
def test_steps_of_the_default_recipe(corpus, decay_all_rows):
    """The sampled softmax, clipping, RMSProp on the touched rows, and Muon with its kept whitener."""
    sizes = {"hidden_size": 3, "embedding_size": 4, "batch_size": 2, "num_steps": 3, "sampled_words": 5}
    sizes |= {"affix_rows": 6, "decay_all_rows": decay_all_rows}
    rules = {"dropout": 0.0, "init_scale": 0.5, "max_grad_norm": 0.1, "learning_rate": 0.05, "warmup_steps": 2}
    task = make_task(data_path=str(corpus), **sizes, **rules)
    stepper = make_stepper(task)
    start = task.initial_weights(), task.network.zero_state(2)
    expected = reference.DefaultRecipe(task.settings, *start, task.word_sets.log_chance, task._affixes)
    for step in range(1, 7):
        rows, touched = task.sparse_batch(step)
        assert len(touched["embedding"]) < len(task.corpus.vocabulary)
        loss, norm = expected.step(step, 0.05 * min(step / 2, 1), touched["embedding"], rows["inputs"], rows["targets"])
        (result,) = stepper.run(range(step, step + 1))
        assert (result.loss, result.grad_norm) == pytest.approx((loss, norm), rel=2e-4)
    for name, found in whole_weights(stepper, np.asarray).items():
        np.testing.assert_allclose(found, expected.weights[name], atol=2e-4, err_msg=name)


def test_words_share_the_affixes_that_four_of_them_have():
    words = ["walked", "talked", "baked", "liked", "walks", "walk", "walkss", "a"]
    assert affixes.of_words(words, 3).tolist() == [[0, 1, 2, 3]] * 4 + [[3, 3, 3, 3]] * 4
    assert affixes.of_words([*words, "walksy"], 9)[:, 3].tolist() == [9, 9, 9, 9, 3, 3, 3, 9, 3]


@given(st.integers(1, 150), st.integers(1, 9), st.sampled_from([0.5, 0.98]))
@settings(max_examples=10)
def test_the_context_is_a_moving_average_of_any_length_and_width(length, width, decay):
    inputs = np.random.default_rng(0).normal(size=(1 + length, 2, width)).astype("f")
    state = np.hsplit(np.pad(inputs[0], [(0, 0), (0, -width % 4)]), context.parts(width, 4))
    found, last = context.averages(tf.constant(inputs[1:]), tuple(map(tf.constant, state)), decay)
    expected = list(itertools.accumulate(inputs, lambda total, x: decay * total + np.sqrt(1 - decay**2) * x))
    np.testing.assert_allclose([*found, np.hstack(last)[:, :width]], [*expected[1:], expected[-1]], atol=1e-5)


def test_a_groups_softmax_covers_its_own_set(tiny):
    task = make_task(**tiny | {"dropout": 0.0, "sampled_rows": 4, "init_scale": 0.5, "affix_rows": 0})
    weights, (rows, touched) = task.initial_weights(), task.sparse_batch(1)
    ids, expected = task.windows[0], 0.0
    log_probs, _ = reference.log_probabilities(task.settings, weights, ids[:, :-1].T, task.network.zero_state(11))
    for group, places in zip(task.word_sets.groups, touched["word sets"], strict=True):
        words = touched["embedding"][places]
        logits = log_probs[:, group] - task.word_sets.log_chance
        chosen = np.take_along_axis(logits, ids[group, 1:].T[..., None], 2)[..., 0]
        expected += (np.logaddexp.reduce(logits[..., words], 2) - chosen).sum()
    assert make_stepper(task, replicas=2).run(range(1, 2))[0].loss == pytest.approx(
        expected / rows["targets"].size, 1e-5
    )


@given(st.integers(1, 5), st.integers(5, 12), st.integers(2, 14))
@settings(max_examples=10)
def test_a_shared_update_is_the_whole_one(rows, columns, workers):
    random, rule, shape = np.random.default_rng(0), Muon(), (rows, columns)
    gradient = random.normal(size=shape).astype("f")
    slots = {name: random.random(slot.shape, "f") for name, slot in rule.slots(shape).items()}
    expected, expected_slots = rule.direction(gradient, slots, 1.0)
    shares, directions, momenta = [Shares({"w": shape}, place, workers) for place in range(workers)], [], []
    for share, part in zip(shares, shares[0].to_owners({"w": gradient}, tf.float32), strict=True):
        direction, _, new = rule.whitened(share.unpacked(part)["w"], share.own("w", slots))
        directions.append(share.packed({"w": direction}, tf.float32))
        momenta.append(share.among_zeros("w", new["momentum"].numpy()))
    whole = shares[0].from_owners(tf.stack(directions))["w"]
    np.testing.assert_allclose(rule.sized(whole, tf.reduce_sum(whole**2)), expected, atol=1e-5)
    np.testing.assert_allclose(sum(momenta), expected_slots["momentum"], atol=1e-6)


def test_adamw_is_keras_adamw():
    import keras

    random = np.random.default_rng(0)
    weight, rule = random.normal(size=(3, 4)).astype("f"), AdamW(0.1)
    variable, slots = keras.Variable(weight), rule.slots((3, 4))
    optimizer = keras.optimizers.AdamW(0.01, weight_decay=0.1, epsilon=1e-8)
    for step in range(1, 9):
        gradient = random.normal(size=(3, 4)).astype("f")
        direction, slots = rule.direction(gradient, slots, float(step))
        weight = weight * (1 - 0.01 * rule.decay) - 0.01 * direction
        optimizer.apply([tf.constant(gradient)], [variable])
    np.testing.assert_allclose(weight, variable.numpy(), atol=1e-5)


@given(st.integers(1, 14), st.integers(2, 5), st.booleans())
@settings(max_examples=12)
def test_a_scan_gives_one_result_however_it_is_unrolled(length, unrolled, reverse):
    window = np.arange(2.0 * length, dtype="f").reshape(length, 2)
    last, found = scan(
        lambda total, x: (total / 2 + x, {"seen": total}), tf.ones(2), tf.constant(window), unrolled, reverse
    )
    total, expected = np.ones(2), np.zeros((length, 2))
    for time in range(length)[:: -1 if reverse else 1]:
        expected[time], total = total, total / 2 + window[time]
    np.testing.assert_allclose([last, *found["seen"]], [total, *expected], rtol=1e-6)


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


def test_float16_skips_a_step_that_overflows(tiny):
    task = make_task(**tiny)
    stepper = make_stepper(task, dtype=tf.float16)
    loss_scale = stepper.replicas[0].carried.loss_scale
    loss_scale.assign(2.0**20)
    assert not np.isfinite(stepper.run(range(1, 2))[0].grad_norm)
    assert loss_scale.numpy() == 2.0**19
    for name, array in task.initial_weights().items():
        assert (whole_weights(stepper, np.asarray)[name].numpy() == array).all()


def test_towers_average_the_logits_of_networks_that_learn_alone(tiny):
    given = tiny | {"dropout": 0.0, "sampled_words": 0, "init_scale": 0.3, "affix_rows": 0}
    pair, one = make_task(**given, towers=2), make_task(**given)
    weights, rows = pair.initial_weights(), pair.sparse_batch(1)[0]
    first = {name: weights[name] for name in one.initial_weights()} | {"embedding": weights["embedding"][:, :16]}
    second = {name: weights.get(f"tower1/{name}", weights[name]) for name in first}
    second["embedding"] = weights["embedding"][:, 16:]

    def loss_and_gradients(task, arrays):
        tensors = tf.nest.map_structure(tf.constant, arrays)
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            loss = task.loss(tensors, SparseShard(rows, task.state_for(11))).total
        return loss.numpy(), tape.gradient(loss, tensors)

    (loss, gradients), *alone = map(loss_and_gradients, [pair, one, one], [weights, first, second], strict=False)
    assert loss == pytest.approx((alone[0][0] + alone[1][0]) / 2, rel=1e-5)
    np.testing.assert_allclose(gradients["tower1/layer0/recurrent"], alone[1][1]["layer0/recurrent"], atol=1e-5)

    ids = rows["inputs"][:, 0]
    mean = (
        sum(reference.log_probabilities(one.settings, w, [ids], np.zeros((3, 11, 24)))[0][0] for w in (first, second))
        / 2
    )
    logits, _ = pair.network.next_logits(weights, ids, pair.network.zero_state(11))
    np.testing.assert_allclose(tf.nn.log_softmax(logits), tf.nn.log_softmax(mean), atol=1e-4)
