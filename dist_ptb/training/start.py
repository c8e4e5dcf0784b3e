"""The way into a training run, up to the point at which TensorFlow is needed."""

import sys
from contextlib import ExitStack, suppress
from typing import Any

from dist_ptb.distributed.launchers import find_launcher
from dist_ptb.distributed.worker import joined
from dist_ptb.errors import Failure, PeerLost, Stopped, TemporaryFailure, UserError
from dist_ptb.system.streams import Forgiving
from dist_ptb.training.advice import finished_message
from dist_ptb.training.request import Request, Stored

_LINGER_SECONDS = 3


def run(request: Request) -> dict[str, Any]:
    launcher, process = find_launcher(), request.process
    finished = _visibly_finished(request) if launcher.size > 1 and not launcher.starts_all_workers else None
    if finished:  # It may have been restarted alone. If not, workers that cannot see the folder need telling.
        process.join_timeout = _LINGER_SECONDS
    with ExitStack() as stack:
        try:
            group = stack.enter_context(joined(process, launcher))
        except Failure as failure:
            if not (finished and finished.result) or isinstance(failure, UserError | Stopped):
                raise
            print(finished_message(request, launcher, finished), file=Forgiving(sys.stdout))
            return finished.result | {"save_path": finished.path}
        from dist_ptb.training.session import Session  # It imports TensorFlow, which has only now been started.

        session = Session(group, launcher, request)
        try:
            return session.run()
        except PeerLost as failure:
            raise failure if session.has_begun else PeerLost(f"{failure} Start the same command again.") from None


def _visibly_finished(request: Request) -> Stored | None:
    with suppress(UserError, TemporaryFailure, OSError):  # Rank 0 will report those to everyone.
        stored = Stored.find(request.process.save_path)
        if stored and stored.result and not request.extends(stored) and request.settings(stored):
            return stored
    return None
