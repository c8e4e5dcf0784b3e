"""metrics.jsonl, and the same numbers as TensorBoard events."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from dist_ptb.files import atomic_write


class Metrics:
    """A failed write is raised by the next `sync`, where every worker gets to hear of it."""

    def __init__(self, run: Path, resumed_step: int, measure: str) -> None:
        """Forgets the steps after `resumed_step`, which will be taken again."""
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        self.path, self.measure = run / "metrics.jsonl", measure
        self.error: OSError | None = None
        kept = [record for record in read_metrics(self.path) if record["step"] <= resumed_step]
        with atomic_write(self.path) as file:
            file.writelines(map(_line, kept))
        self._lines = self.path.open("ab")

        old_events = list(run.glob("events.out.tfevents.*"))
        self._event = Event
        self._events = RecordWriter((run / f"events.out.tfevents.{time.time():.6f}.dist_ptb").open("wb"))
        self._write_event(Event(file_version="brain.Event:2"))
        if old_events:  # This tells TensorBoard to drop what it has read from that step on.
            self._write_event(Event(step=resumed_step + 1, session_log={"status": "START"}))

    def log(self, record: dict[str, Any]) -> None:
        try:
            self._lines.write(_line(record))
            self._lines.flush()
        except OSError as error:
            self.error = error
        self._scalars(record["step"], {f"train/{name}": x for name, x in record.items() if name != "step"})

    def log_validation(self, step: int, value: float) -> None:
        self._scalars(step, {f"valid/{self.measure}": value})

    def sync(self) -> None:
        if self.error:
            raise self.error
        os.fsync(self._lines.fileno())

    def close(self) -> None:
        for file in self._lines, self._events:
            with suppress(OSError):  # Everything was flushed, or its failure reported.
                file.close()

    def _scalars(self, step: int, values: dict[str, float]) -> None:
        summary = {"value": [{"tag": tag, "simple_value": value} for tag, value in values.items()]}
        self._write_event(self._event(step=step, summary=summary))

    def _write_event(self, event: Any) -> None:
        event.wall_time = time.time()
        try:
            self._events.write(event.SerializeToString())
            self._events.flush()
        except OSError as error:
            self.error = error


def read_metrics(path: Path) -> list[dict[str, Any]]:
    records = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):  # A kill can cut the last line short.
            records.append(json.loads(line))
    return records


def _line(record: dict[str, Any]) -> bytes:
    return json.dumps(record).encode() + b"\n"
