"""What the workers do together between steps, all built on the engine's one sum."""

import json
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import numpy as np
import tensorflow as tf

from dist_ptb.distributed.engine import Engine
from dist_ptb.distributed.signals import Signals, stop_if_voted
from dist_ptb.distributed.watchdog import Watchdog
from dist_ptb.errors import Diverged, Failure, PeerLost, TemporaryFailure, UserError
from dist_ptb.nn.compiled import graph
from dist_ptb.system.threads import in_background

_HEARTBEAT_SECONDS = 0.2
_WORDS_AT_ONCE = 1 << 20
_FAILURES = [UserError, Diverged, TemporaryFailure, Failure]  # Each is raised as itself on the other workers.


class Group:
    def __init__(self, engine: Engine, timeout: float, signals: Signals) -> None:
        self.engine, self.signals = engine, signals
        self.watchdog = Watchdog(engine, timeout)
        self.is_chief = engine.rank == 0
        self._summing = graph(self._sum_over_workers, input_signature=[tf.TensorSpec([None], tf.int64)])

    def merge(self, array: np.ndarray) -> np.ndarray:
        """Joins arrays of one shape, each of which is zero wherever another is not."""
        return np.frombuffer(self._merge_bytes(array.tobytes()), array.dtype).reshape(array.shape)

    def total(self, **counts: int) -> dict[str, int]:
        """Each count, summed over the workers."""
        return dict(zip(counts, self._sum(np.array(list(counts.values()), np.int64)).tolist(), strict=True))

    def gather_bytes(self, content: bytes) -> list[bytes]:
        """Every worker's content, by rank."""
        rank, size = self.engine.rank, self.engine.size
        lengths = self._sum(np.eye(1, size, rank, np.int64)[0] * len(content))
        ends = np.cumsum(lengths).tolist()
        merged = self._merge_bytes(bytes(ends[rank] - len(content)) + content + bytes(ends[-1] - ends[rank]))
        return [merged[end - length : end] for end, length in zip(ends, lengths, strict=True)]

    def from_chief[Result](
        self, value: Result | None, encode: Callable[[Result], bytes], decode: Callable[[bytes], Result]
    ) -> Result | None:
        """The chief's value, on every worker. Alone, nothing is encoded."""
        if self.engine.size == 1:
            return value
        content = self.gather_bytes(b"" if value is None else encode(value))[0]
        return decode(content) if content and not self.is_chief else value

    def gather(self, value: Any) -> list[Any]:
        return [json.loads(content) for content in self.gather_bytes(json.dumps(value, default=_listed).encode())]

    def chiefs(self, work: Callable[[], Any], interruptible: bool = True) -> Any:
        """What `work` returns on the chief, on every worker. It must be fit for JSON."""
        return self.gather(self.on_chief(work, interruptible))[0]

    def together[Result](self, work: Callable[[], Result], interruptible: bool = True) -> Result:
        """Does this worker's `work`, and returns when all have. If one fails, all raise its error.

        The workers keep exchanging heartbeats meanwhile, so slow work never looks like a lost peer.
        """
        future = in_background(work)
        while True:
            done = bool(wait([future], _HEARTBEAT_SECONDS).done)
            error = future.exception() if done else None
            votes = self.total(busy=not done, failed=bool(error), **self.signals.votes)
            if votes["failed"] and not votes["busy"]:
                self._raise_everywhere(error)
            if interruptible:
                stop_if_voted(votes)
            if not votes["busy"]:
                return future.result()

    def in_step[Result](self, work: Callable[[Callable[[bytes], list[bytes]]], Result]) -> Result:
        """Like `together`, for work that is given `gather_bytes`, and that calls it equally often on every worker."""
        requests: SimpleQueue[bytes | None] = SimpleQueue()
        answers: SimpleQueue[list[bytes]] = SimpleQueue()

        def gather(content: bytes) -> list[bytes]:
            requests.put(content)  # Only the main thread may exchange, since it is sending heartbeats.
            return answers.get()

        def next_request() -> bytes | None:
            if (content := requests.get()) is None:
                future.result()
            return content

        future = in_background(lambda: work(gather))
        future.add_done_callback(lambda _: requests.put(None))
        while (content := self.together(next_request)) is not None:
            answers.put(self.gather_bytes(content))
        return future.result()

    def on_chief[Result](self, work: Callable[[], Result], interruptible: bool = True) -> Result | None:
        return self.together(lambda: work() if self.is_chief else None, interruptible)

    def __enter__(self) -> Group:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # A worker that exits can cut off its last message, so make that one a message that nobody needs.
        if error is None or (isinstance(error, Failure) and not isinstance(error, PeerLost)):
            with suppress(PeerLost):
                self._sum(np.zeros(1, np.int64))

    def _raise_everywhere(self, error: BaseException | None) -> None:
        text = str(error) if isinstance(error, Failure) else repr(error)
        kind = next((place for place, kind in enumerate(_FAILURES) if isinstance(error, kind)), -1)
        reports = self.gather(error and [kind, text])
        if error:
            raise error
        rank, (kind, message) = next((rank, report) for rank, report in enumerate(reports) if report)
        raise _FAILURES[kind](f"Worker {rank}: {message}")

    def _merge_bytes(self, content: bytes) -> bytes:
        words = np.frombuffer(content + bytes(-len(content) % 8), np.int64)
        starts = range(0, len(words), _WORDS_AT_ONCE)
        return b"".join(self._sum(words[at : at + _WORDS_AT_ONCE]).tobytes() for at in starts)[: len(content)]

    def _sum(self, numbers: np.ndarray) -> np.ndarray:
        if self.engine.size == 1:
            return numbers
        return self.watchdog.call(lambda: self._summing(numbers).numpy())

    def _sum_over_workers(self, numbers: tf.Tensor) -> tf.Tensor:
        others = [tf.zeros_like(numbers) for _ in self.engine.devices.names[1:]]
        return self.engine.sum([numbers, *others], "group")[0]


def _listed(numbers: Any) -> Any:
    return np.asarray(numbers).tolist()
