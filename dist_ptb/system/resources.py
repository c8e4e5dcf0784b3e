"""The cores and the memory that this process may use, inside a container too."""

import math
import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores(cgroups: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for quota, period in _limits(cgroups, membership, ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"]):
        if quota > 0:
            cores = min(cores, math.ceil(quota / period))
    return cores


def usable_memory(cgroups: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    """In bytes. What other programs hold at the moment is not taken off, so that the answer does not waver."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [limit for (limit,) in _limits(cgroups, membership, ["memory.limit_in_bytes"], ["memory.max"])]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)


def processor_features() -> set[str]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return set(next((line for line in lines if line.startswith(("flags", "Features"))), "").split())


def has_bfloat16_cpu() -> bool:
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(processor_features())


def _limits(cgroups: Path, membership: Path, version_1: list[str], version_2: list[str]) -> Iterator[list[int]]:
    """The numbers in the named files, for each cgroup above this process that sets them."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for folder in group, *group.parents:
            files = [cgroups / controllers / folder / name for name in (version_1 if controllers else version_2)]
            with suppress(OSError, ValueError):  # No such controller, or no limit
                yield [int(word) for file in files for word in file.read_text().split()]
