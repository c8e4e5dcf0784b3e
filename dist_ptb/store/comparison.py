"""Several runs side by side: the settings in which they differ, and how each did."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dist_ptb.store.metrics import VALIDATIONS, parse_metrics
from dist_ptb.store.run import Run
from dist_ptb.system import plots

_NOT_RESULTS = ("summary", "note")
_NOT_MEASURES = ("step", "epoch", "seconds")


@dataclass(frozen=True)
class Summary:
    name: str
    settings: dict[str, Any]
    results: dict[str, Any]
    validations: list[dict[str, Any]]
    fingerprint: str  # Of its data and its tokens

    @classmethod
    def of(cls, name: str, run: Run, setting_names: Sequence[str]) -> Summary:
        validations = _validations(run)
        results = run.result()
        if results is None:
            best = min(validations, key=lambda record: record["loss"], default={})
            results = {"finished": False, "steps": max(run.checkpoints.steps(), default=0)}
            results |= {f"valid_{key}": x for key, x in best.items() if key not in (*_NOT_MEASURES, "loss")}
        settings = {key: run.record[key] for key in ("task", *setting_names) if key in run.record}
        results = {key: value for key, value in results.items() if key not in _NOT_RESULTS}
        return cls(name, settings, results, validations, run.record["fingerprint"])


def differing_settings(runs: Sequence[Summary]) -> list[str]:
    names = dict.fromkeys(name for run in runs for name in run.settings)
    return [name for name in names if len({json.dumps(run.settings.get(name)) for run in runs}) > 1]


def curves(runs: Sequence[Summary], x: str) -> bytes:
    """Bits per byte where every run has them. Otherwise, runs share axes only if they have the same data and tokens."""
    validated = [run for run in runs if run.validations]
    all_have_bits = all("bits_per_byte" in run.validations[-1] for run in validated)
    panels: dict[str, plots.Lines] = {}
    data = list(dict.fromkeys(run.fingerprint for run in validated))
    for run in validated:
        measure = "bits_per_byte" if all_have_bits else "perplexity" if "perplexity" in run.validations[-1] else "loss"
        group = f", on data {data.index(run.fingerprint) + 1}" if len(data) > 1 and not all_have_bits else ""
        points = [(record[x], record[measure]) for record in run.validations if x in record and measure in record]
        panels.setdefault(f"validation {measure.replace('_', ' ')}{group}", {})[run.name] = points
    return plots.curves(panels or {"validation": {}}, x)


def _validations(run: Run) -> list[dict[str, Any]]:
    if VALIDATIONS in run.folder.names():
        return parse_metrics(run.read(VALIDATIONS))
    newest = run.checkpoints.newest()  # Format 1 has them only there.
    found = newest.progress.validations if newest else []
    has_perplexity = run.record["task"] in ("language", "translate")
    return [{"step": step, "loss": x, **({"perplexity": math.exp(x)} if has_perplexity else {})} for step, x in found]
