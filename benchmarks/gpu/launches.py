"""Compiles exported steps with XLA's real GPU compiler, for an H100 that is not there, and reads its schedule.

JAX's XLA is newer than TensorFlow's, and nothing is autotuned, so these are counts and not timings.
"""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.gpu import bundle
from benchmarks.tables import publish

MOST_DEFAULT_LAUNCHES = 280
_H100 = {  # NVIDIA's published figures for the SXM5 card
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_core_limit": 1 << 16,
    "registers_per_block_limit": 1 << 16,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 227 << 10,
    "shared_memory_per_core": 228 << 10,
    "l2_cache_size": 50 << 20,
    "device_memory_size": 85_049_802_752,
    "memory_bandwidth": 3_352_320_000_000,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
}
_TARGET = (
    f"gpu_device_info {{ {' '.join(f'{name}: {value}' for name, value in _H100.items())} }} "
    'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
    "dnn_version_info { major: 9 minor: 22 } runtime_version { major: 13 }"
)
_LAUNCHING = re.compile(r"k(\w*Kernel|Copy|Gemm|Cublas\w*|Mem\w*)")


def main(folder: Path, names: list[str]) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        dump = Path(scratch) / "dump"
        os.environ |= {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": f"--xla_dump_to={dump} --xla_gpu_autotune_level=0"}
        for name in names or bundle.names(folder):
            _compile(bundle.read_program(folder, name))
            counts = _counts(next(dump.glob("*thunk_sequence_after*")).read_text())
            rows.append([f"`{name}`", *counts.values()])
            print(name, counts, file=sys.stderr, flush=True)
            shutil.rmtree(dump)
            is_one_graph = counts["graphs"] == 1 and not counts["outside"] and not counts["loops"]
            if name == "fast" and not (is_one_graph and 0 < counts["launches"] <= MOST_DEFAULT_LAUNCHES):
                sys.exit(f"The default step must be one graph of at most {MOST_DEFAULT_LAUNCHES} launches: {counts}.")
    header = ["Step", "Launches", "CUDA graphs", "Launches outside a graph", "Host loops"]
    publish("" if names else "launches", header, rows)


def _compile(text: str) -> None:
    from jax.experimental.topologies import get_topology_desc
    from jax.extend.backend import get_compile_options
    from jax.interpreters import mlir
    from jaxlib.xla_client import DeviceList

    (device,) = get_topology_desc("h100", "cuda", topology="1x1x1", target_config=_TARGET).devices
    with mlir.make_ir_context():
        device.client.compile(mlir.ir.Module.parse(text), DeviceList((device,)), get_compile_options(1, 1))


def _counts(schedule: str) -> dict[str, Any]:
    """XLA lists one thunk a line, and indents those that a CUDA graph or a loop holds."""
    thunks = re.findall(r"^(\s*)\d+: (k\w+)", schedule, re.MULTILINE)
    kinds = [kind for _, kind in thunks]
    return {
        "launches": sum(bool(_LAUNCHING.fullmatch(kind)) for kind in kinds),
        "graphs": kinds.count("kCommandBuffer"),
        "outside": sum(kind != "kCommandBuffer" for indent, kind in thunks if not indent.strip("\n")),
        "loops": kinds.count("kWhile"),
    }
