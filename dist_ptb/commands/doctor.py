"""Usage: dist-ptb doctor [FLAGS]

Checks this machine or job in about a minute. It reports versions, devices and the engine, trains a few steps on one
replica and on all, and compares their losses and speeds. Start it under the launcher that you train with.
"""

import json

from dist_ptb.commands import cli
from dist_ptb.errors import Failure
from dist_ptb.settings.trainer import ProcessSettings

_NOT_FOR_DOCTOR = ("save_path", "max_steps", "profile")


def main() -> None:
    declared = {name: setting for name, setting in ProcessSettings.declared.items() if name not in _NOT_FOR_DOCTOR}
    _, flags = cli.parse(__doc__, range(1), json=(False, "Print one JSON object."), **cli.options_for(declared))
    settings = ProcessSettings(**cli.given(flags, declared))

    from dist_ptb.distributed.launchers import find_launcher
    from dist_ptb.distributed.worker import joined

    launcher = find_launcher()
    with joined(settings, launcher) as group:
        from dist_ptb.training.doctor import examine

        findings = examine(group, launcher, settings)
        if group.is_chief:
            print(json.dumps(findings.as_json()) if flags.json else findings.as_text(), flush=True)
        if findings.faults:
            raise Failure(" ".join(findings.faults))
