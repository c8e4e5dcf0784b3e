"""Runs exported steps through JAX's runtime, on a GPU if there is one, and times them beside PyTorch.

These are the trainer's programs under another XLA and another host loop, so they are not timings of `dist-ptb train`.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.gpu import bundle
from benchmarks.tables import publish

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs its share.
import jax
from jax.extend.backend import get_compile_options
from jax.interpreters import mlir
from jaxlib.xla_client import DeviceList

from benchmarks.trainers import pytorch

jax.config.update("jax_enable_x64", True)
TOLERANCES = {"float32": 1e-4, "bfloat16": 1e-2, "float16": 1e-2}
DEVICE = jax.devices()[0]
ROUNDS, QUEUES_A_ROUND = (7, 10) if DEVICE.platform == "gpu" else (1, 1)


class Exported:
    def __init__(self, folder: Path, name: str) -> None:
        self.case, arrays = bundle.read(folder, name)
        self._step = _loaded(bundle.read_program(folder, name))
        self._refresh = _loaded(bundle.read_program(folder, f"{name}.refresh")) if self.case["refreshes"] else None
        count = self.case["carried"]
        self._carried, (self._reports, *self._batches) = (
            [jax.device_put(array, DEVICE) for array in part] for part in (arrays[:count], arrays[count + 1 :])
        )

    def run_queue(self, refreshes: list[int]) -> np.ndarray:
        """Takes every step of the queue, and only then reads their reports, as the trainer does."""
        position = jax.device_put(np.int64(0), DEVICE)
        for number in range(1, len(self.case["losses"]) + 1):
            arguments = [*self._carried, position, self._reports, *self._batches]
            *self._carried, position, self._reports = self._step.execute(arguments)
            if number in refreshes:
                self._carried = self._refresh.execute(self._carried)
        return np.array(self._reports)[: len(self.case["losses"])]


def main(folder: Path, names: list[str]) -> None:
    rows, failures = [], []
    for name in names or bundle.names(folder):
        exported = Exported(folder, name)
        case = exported.case
        losses, terms, _ = exported.run_queue(case["refreshes"]).T
        gap = np.abs(losses / terms / case["losses"] - 1).max()
        if not gap <= TOLERANCES[case["dtype"]]:
            failures.append(f"{name} is {gap:.1e} from our own losses.")

        trainers = {"ours": lambda exported=exported: exported.run_queue(exported.case["refreshes"][-1:])}
        if "peer" in case and case["peer"]["towers"] == 1 and not case["peer"]["bigram_rows"]:
            trainers |= _peers(case["peer"] | {"batches": folder / case["peer"]["batches"]}, case["dtype"], len(losses))
        rates = {label: terms.sum() / seconds for label, seconds in _median_seconds(trainers).items()}
        ours, best = rates.pop("ours"), max(rates, key=rates.get, default=None)
        peer = [f"{rates[best]:,.0f} ({best})", f"{ours / rates[best]:.2f}×"] if best else ["", ""]
        rows.append([f"`{name}`", case["dtype"], f"{gap:.1e}", f"{ours:,.0f}", *peer])
        print(rows[-1], file=sys.stderr, flush=True)
    print(f"On {DEVICE.device_kind}, with JAX {jax.__version__} and PyTorch on {pytorch.DEVICE}:\n")
    publish("", ["Step", "Precision", "Largest loss gap", "Words a second", "PyTorch at its best", "Ratio"], rows)
    if failures:
        sys.exit(" ".join(failures))


def _loaded(text: str) -> Any:
    with mlir.make_ir_context():
        module = mlir.ir.Module.parse(text)
        return DEVICE.client.compile_and_load(module, DeviceList((DEVICE,)), get_compile_options(1, 1))


def _peers(case: dict[str, Any], dtype: str, steps: int) -> dict[str, Callable[[], Any]]:
    """cuDNN's LSTM, with nothing read back between steps: eagerly and as a CUDA graph, in each type of that width."""
    on_gpu = pytorch.DEVICE == "cuda"
    # On a CPU that lacks bfloat16, PyTorch has an LSTM only in float32.
    precisions = [dtype] if dtype == "float32" else ["bfloat16", "float16" if on_gpu else "float32"]
    peers = {}
    for precision in precisions:
        for captured in (False, True) if on_gpu else (False,):
            label = f"{precision}, {'CUDA graph' if captured else 'eager'}"
            try:
                run = pytorch.build(case | {"precision": precision, "sparse": False, "captured": captured})
                run(1)
            except RuntimeError as error:
                print(f"PyTorch could not run as {label}: {error}", file=sys.stderr)
            else:
                peers[label] = lambda run=run: run(steps)
    if not peers:
        sys.exit("PyTorch could not run at all.")
    return peers


def _median_seconds(trainers: dict[str, Callable[[], Any]]) -> dict[str, float]:
    def seconds(work: Callable[[], Any]) -> float:
        started = time.perf_counter()
        for _ in range(QUEUES_A_ROUND):
            work()
        return (time.perf_counter() - started) / QUEUES_A_ROUND

    rounds = [{label: seconds(work) for label, work in trainers.items()} for _ in range(ROUNDS)]
    return {label: statistics.median(times[label] for times in rounds) for label in trainers}
