import pytest

from harness.hosts import can_make_hosts

needs_hosts = pytest.mark.skipif(not can_make_hosts(), reason="making network namespaces needs root and iproute2")


def thorough(*values):
    """A test's parameters, for a case that only `pytest -m thorough` runs."""
    return pytest.param(*values, marks=pytest.mark.thorough)


def exhaustive(*values):
    """Likewise, for one more variant of a case that CI runs. CI leaves it out, for lack of time."""
    return pytest.param(*values, marks=[pytest.mark.thorough, pytest.mark.exhaustive])
