"""A loop over time, rolled for a CPU and unrolled for a GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from dist_ptb.nn.compiled import graph

UNROLLED_STEPS = ContextVar("unrolled_steps", default=1)


@contextmanager
def unrolling(steps: int) -> Iterator[None]:
    """Recurrent layers that are traced in here write out up to this many time steps in a row."""
    token = UNROLLED_STEPS.set(steps)
    try:
        yield
    finally:
        UNROLLED_STEPS.reset(token)


def scan(step: Callable[[Any, Any], Any], carry: Any, window: Any, unrolled: int, reverse: bool = False) -> Any:
    """Calls `step(carry, slice)` along the first axis of `window`, a nest of tensors.

    `step` returns the next carry and a nest of results. This returns the last carry, and the results stacked.
    """
    length = tf.nest.flatten(window)[0].shape[0]
    if unrolled == 1 or length is None:
        return _rolled(step, carry, window, reverse)
    step = graph(step)  # Traced once, however often it is written out
    if length <= unrolled:
        return _unrolled(step, carry, window, reverse)

    # A long window is a loop over equal chunks, and then the few steps that are left.
    chunks = -(-length // unrolled)
    whole = length // chunks * chunks
    looped, rest = (
        (slice(length - whole, length), slice(length - whole)) if reverse else (slice(whole), slice(whole, None))
    )
    chunked = tf.nest.map_structure(lambda x: tf.reshape(x[looped], [chunks, -1, *x.shape[1:]]), window)
    carry, results = _rolled(lambda carry, chunk: _unrolled(step, carry, chunk, reverse), carry, chunked, reverse)
    pieces = [tf.nest.map_structure(lambda x: tf.reshape(x, [whole, *x.shape[2:]]), results)]
    if whole < length:
        carry, results = _unrolled(step, carry, _at(window, rest), reverse)
        pieces.insert(0 if reverse else 1, results)
    return carry, tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *pieces)


def _unrolled(step: Callable[[Any, Any], Any], carry: Any, window: Any, reverse: bool) -> Any:
    parts = [tf.unstack(tensor) for tensor in tf.nest.flatten(window)]
    slices = [tf.nest.pack_sequence_as(window, list(now)) for now in zip(*parts, strict=True)]
    results = []
    for now in reversed(slices) if reverse else slices:
        carry, result = step(carry, now)
        results.append(result)
    return carry, tf.nest.map_structure(lambda *steps: tf.stack(steps[::-1] if reverse else steps), *results)


def _rolled(step: Callable[[Any, Any], Any], carry: Any, window: Any, reverse: bool) -> Any:
    first = tf.nest.flatten(window)[0]
    length = tf.shape(first)[0] if first.shape[0] is None else first.shape[0]
    traced = graph(lambda time, carry: step(carry, _at(window, time))).get_concrete_function(tf.constant(0), carry)
    example = traced.structured_outputs[1]
    stacks = [tf.TensorArray(t.dtype, length, element_shape=t.shape) for t in tf.nest.flatten(example)]

    def body(index: tf.Tensor, carry: Any, stacks: list[tf.TensorArray]) -> Any:
        time = length - 1 - index if reverse else index
        carry, found = traced(time, carry)
        return index + 1, carry, [s.write(time, t) for s, t in zip(stacks, tf.nest.flatten(found), strict=True)]

    _, carry, stacks = tf.while_loop(lambda index, *_: index < length, body, (0, carry, stacks))
    return carry, tf.nest.pack_sequence_as(example, [stack.stack() for stack in stacks])


def _at(window: Any, place: Any) -> Any:
    return tf.nest.map_structure(lambda tensor: tensor[place], window)
