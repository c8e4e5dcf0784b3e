"""The failures that end a command with one line and an exit code, not a traceback."""


class Failure(Exception):
    """The base of all these errors. `exit_code` is what a command exits with."""

    exit_code = 1


class UserError(Failure):
    """A mistake in the flags, the data or the run folder. Trying again will not help."""

    exit_code = 2


class Diverged(Failure):
    """Training gave no usable model. It may with a lower learning rate."""


class TemporaryFailure(Failure):
    """Something outside the job failed. Starting again resumes."""

    exit_code = 75


class PeerLost(TemporaryFailure):
    """Another worker died or went silent."""


class Stopped(Failure):
    """A signal ended the run."""

    def __init__(self, signal_number: int, message: str = "Stopped by a signal.") -> None:
        super().__init__(message)
        self.signal_number = signal_number
        self.exit_code = 128 + signal_number


def no_horovod(error: ImportError) -> UserError:
    return UserError(f"This Python cannot import Horovod ({error}). Run `dist-ptb install_horovod`.")
