"""metrics.jsonl and validations.jsonl, and the same numbers as TensorBoard events."""

import json
import os
import time
from contextlib import suppress
from typing import Any, BinaryIO

from dist_ptb.system.files import Folder

NAME, VALIDATIONS = "metrics.jsonl", "validations.jsonl"


class _Appender:
    """Keeps what a failing disk would not take, and offers it again with the next flush."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self._pending = file, bytearray()

    def write(self, content: bytes) -> None:
        self._pending += content

    def flush(self) -> None:
        while self._pending:
            del self._pending[: self.file.write(self._pending)]


class Metrics:
    """A write that keeps failing is raised by the next `sync`, where every worker gets to hear of it."""

    def __init__(self, folder: Folder, resumed_step: int) -> None:
        """Forgets the steps after `resumed_step`, which will be taken again."""
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._lines = _Appender(folder.open(NAME, "a+b", buffering=0))
        self._validations = _Appender(folder.open(VALIDATIONS, "a+b", buffering=0))
        for appender in self._lines, self._validations:
            _truncate(appender.file, resumed_step)

        is_resumed = any(name.startswith("events.out.tfevents.") for name in folder.names())
        self._event = Event
        self._events = _Appender(folder.open(f"events.out.tfevents.{time.time():.6f}.dist_ptb", "wb", buffering=0))
        self._records = RecordWriter(self._events)
        self._write_event(file_version="brain.Event:2")
        # A START tells TensorBoard to drop what it has read from that step on, but it ignores the first that it sees.
        for _ in range(2 if is_resumed else 0):
            self._write_event(step=resumed_step + 1, session_log={"status": "START"})
        self.flush()

    def log(self, record: dict[str, Any]) -> None:
        self._lines.write(json.dumps(record).encode() + b"\n")
        self._scalars(record["step"], {f"train/{name}": x for name, x in record.items() if name != "step"})

    def log_validation(self, place: dict[str, float], measures: dict[str, float]) -> None:
        """`place` has the step, the epoch, the seconds so far and the mean loss."""
        self._validations.write(json.dumps(place | measures).encode() + b"\n")
        self._scalars(int(place["step"]), {f"valid/{name}": value for name, value in measures.items()})

    def flush(self) -> None:
        with suppress(OSError):
            for appender in self._lines, self._validations, self._events:
                appender.flush()

    def sync(self) -> None:
        self._events.flush()
        for appender in self._lines, self._validations:
            appender.flush()
            os.fsync(appender.file.fileno())

    def close(self) -> None:
        self.flush()
        for appender in self._lines, self._validations, self._events:
            with suppress(OSError):
                appender.file.close()

    def _scalars(self, step: int, values: dict[str, Any]) -> None:
        scalars = [{"tag": tag, "simple_value": x} for tag, x in values.items() if isinstance(x, int | float)]
        self._write_event(step=step, summary={"value": scalars})

    def _write_event(self, **fields: Any) -> None:
        self._records.write(self._event(wall_time=time.time(), **fields).SerializeToString())


def parse_metrics(content: bytes) -> list[dict[str, Any]]:
    return [record for record in map(_record, content.splitlines()) if record]


def _record(line: bytes) -> dict[str, Any] | None:
    """None for a damaged line. A kill can cut the last one short."""
    with suppress(ValueError, TypeError, KeyError):
        record = json.loads(line)
        if all(isinstance(record[name], int | float) for name in ("step", "epoch", "loss")):
            return dict(record)
    return None


def _truncate(file: BinaryIO, step: int) -> None:
    """Cuts the file after its last line of `step` or before, reading from the end however long the run has been."""
    end, span = file.seek(0, os.SEEK_END), 1 << 16
    while end:
        start = max(end - span, 0)
        lines = os.pread(file.fileno(), end - start, start).splitlines(keepends=True)
        for line in reversed(lines[1:] if start else lines):  # The first may have begun before `start`.
            record = _record(line)
            if record and record["step"] <= step and line.endswith(b"\n"):
                file.truncate(end)
                return
            end -= len(line)
        span *= 2
    file.truncate(0)
