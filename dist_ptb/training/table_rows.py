"""A table's gradient as the rows that a step looked up, which can be far less to send than the whole table.

Each group of the batch has its own place in the summed arrays, and the other replicas add only zeros there.
"""

import tensorflow as tf

from dist_ptb.nn.compiled import wide
from dist_ptb.training.step import Contribution, Step

_ID_BYTES = 4  # Ids travel as bytes, which every number type holds exactly.


def sent_as_rows(step: Step, lanes: list[Contribution]) -> list[str]:
    """Every replica must find the same, so the groups have to be of one size."""
    groups = step.task.row_groups
    if not (step.plan.sends_rows and groups) or step.task.settings.batch_size % groups or step.task.varying_length:
        return []

    def is_smaller(name: str) -> bool:
        gradient, shape = lanes[0].gradients[name], step.shapes[name]
        if not isinstance(gradient, tf.IndexedSlices) or gradient.indices.shape[0] is None or len(shape) != 2:
            return False
        return groups * gradient.indices.shape[0] * (shape[1] + _ID_BYTES) < shape[0] * shape[1]

    return [name for name in step.task.tables if name in step.rules and is_smaller(name)]


def to_rows(step: Step, lanes: list[Contribution], name: str) -> tf.Tensor:
    """[groups, rows looked up, the id's bytes and the table's width]"""
    first = step.rows.start // len(step.lanes[0])
    others = first, step.task.row_groups - first - len(lanes)
    gradients = [lane.gradients[name] for lane in lanes]
    ids = tf.bitcast(tf.stack([tf.cast(gradient.indices, tf.int32) for gradient in gradients]), tf.uint8)
    values = tf.reshape(tf.stack([gradient.values for gradient in gradients]), [*ids.shape[:2], step.shapes[name][1]])
    return tf.pad(tf.concat([wide(ids), wide(values)], 2), [others, (0, 0), (0, 0)])


def from_rows(step: Step, summed: tf.Tensor, name: str) -> tf.Tensor:
    ids = tf.bitcast(tf.cast(summed[..., :_ID_BYTES], tf.uint8), tf.int32)
    return tf.math.unsorted_segment_sum(summed[..., _ID_BYTES:], ids, step.shapes[name][0])
