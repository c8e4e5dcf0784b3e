"""`api.fit` beside Keras's own `model.fit`, and across a link beside stock Horovod: `[alone] [network]`.

The link needs root. About eight minutes.
"""

import sys
import tempfile
from typing import Any

from benchmarks.report import publish
from benchmarks.turns import Turns, race
from harness.hosts import Hosts

MODELS = {"LSTM": 80, "convolutional": 60, "Transformer": 20}  # And the steps in a turn, of about two seconds
BATCH_SIZE = 64


def case(model: str, trainer: str, xla: bool = False, **settings: Any) -> dict[str, Any]:
    steps = {"warm_up": 20, "steps": MODELS[model], "batch_size": BATCH_SIZE}
    return {"model": model, "trainer": trainer, "xla": xla, "settings": settings, **steps}


def alone(folder: str) -> None:
    rows = []
    for model in MODELS:
        cases = {
            "default": case(model, "dist_ptb"),
            **{groups: case(model, "dist_ptb", row_groups=groups) for groups in (1, 8, 16)},
            **{f"XLA {xla}": case(model, "Keras", xla) for xla in (False, True)},
        }
        seconds = race(folder, {name: ("keras_models", one) for name, one in cases.items()}, rounds=5)
        lead = min(seconds["XLA False"], seconds["XLA True"]) / seconds["default"]
        rows.append([model, *(f"{BATCH_SIZE / step:,.0f}" for step in seconds.values()), f"{lead:.2f}×"])
    ours = ["`api.fit`", "In 1 group", "In 8", "In 16"]
    publish("fit", ["Examples a second", *ours, "`model.fit`", "With XLA", "`api.fit` over the faster"], rows)


def network(folder: str) -> None:
    rows = []
    for model in MODELS:
        brief = {"warm_up": 5, "steps": MODELS[model] // 4}
        with Hosts("1gbit") as hosts, Turns(folder) as turns:
            turns.add("Horovod", hosts.job, "horovodrun", "keras_models", [case(model, "dist_ptb") | brief])
            turns.add("ring", hosts.job, "TF_CONFIG", "keras_models", [case(model, "dist_ptb") | brief])
            for xla in False, True:
                turns.add(xla, hosts.job, "horovodrun", "keras_models", [case(model, "Horovod", xla) | brief])
            seconds = {name: measures[0]["seconds"] for name, measures in turns.medians(5).items()}
        stock = min(seconds.pop(False), seconds.pop(True))
        rates = (f"{BATCH_SIZE / step:,.0f}" for step in (*seconds.values(), stock))
        rows.append([model, *rates, f"{stock / seconds['Horovod']:.2f}×"])
    header = ["Examples a second", "`api.fit` on Horovod", "On `ring`", "A loop on stock Horovod", "Ratio on Horovod"]
    publish("fit network", header, rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or ["alone", "network"]:
            {"alone": alone, "network": network}[part](scratch)
