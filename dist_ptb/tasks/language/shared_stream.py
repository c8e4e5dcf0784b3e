"""Scores one stream of text on several workers, with the result that one would get."""

from typing import Any

import numpy as np
import tensorflow as tf

from dist_ptb.system.shares import share
from dist_ptb.tasks.language import recurrence
from dist_ptb.tasks.language.scorer import Scorer
from dist_ptb.tasks.team import Team

RUN_UP = 2048  # Tokens that a worker reads before its own part


def shared_nats(scorer: Scorer, ids: np.ndarray, team: Team) -> float:
    """A worker starts early, from a wrong state. Its part counts if that has met the state which the last part ends in.

    A network that remembers for longer has the part scored again, from the right state.
    """
    inputs = np.concatenate([[scorer.first], ids[:-1]], dtype=np.int32)[:, None]
    count = min(team.size, max(len(ids) // RUN_UP, 1))
    parts = [share(range(len(ids)), place, count) for place in range(count)]

    def scored(part: range, state: Any) -> tuple[float, np.ndarray]:
        place = slice(part.start, part.stop)
        scores, last = scorer.rows(inputs[place], ids[place, None], tuple(map(tf.constant, state)))
        return -float(scores.sum(dtype=np.float64)), np.array(last)

    def guessed(own: list[range]) -> tuple[list[Any], ...]:
        (part,), state = own, scorer.start
        run_up = inputs[max(part.start - RUN_UP, 0) : part.start]
        for _, state in recurrence.read(scorer.network, scorer.weights, run_up, scorer.start):  # noqa: B007
            pass
        nats, last = scored(part, np.array(state))
        return [nats], [np.array(state)], [last]

    nats, firsts, lasts = team.map(guessed, parts)
    for place in range(1, count) if team.rank == 0 else ():
        if not recurrence.has_met(firsts[place], lasts[place - 1]).all():
            nats[place], lasts[place] = scored(parts[place], lasts[place - 1])
    return float(nats.sum())
