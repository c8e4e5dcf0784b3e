"""The final test gives one worker's result on several. Threads stand for the workers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dist_ptb.api import load, train
from dist_ptb.store.run import Run
from dist_ptb.tasks import listing
from dist_ptb.tasks.language import shared_stream
from dist_ptb.tasks.team import ALONE, Team
from dist_ptb.training.request import settings_of
from harness.samples import PAIRS, SALES, SMALL_NETWORK


def on_team(size, work):
    """What rank 0 returns."""
    barrier, posted = threading.Barrier(size, timeout=120), [b""] * size

    def as_worker(rank):
        def gather(content):
            posted[rank] = content
            barrier.wait()
            found = list(posted)
            barrier.wait()
            return found

        return work(Team(rank, size, gather))

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(as_worker, range(size)))[0]  # noqa: RUF015 (so that any worker's error is raised)


@pytest.mark.parametrize("count", [1, 2, 7])
def test_map_keeps_the_order(count):
    def work(team):
        return team.map(lambda own: [np.square(own), ["é" * item for item in own]], list(range(count)))

    squares, texts = on_team(3, work)
    assert (squares.tolist(), texts.tolist()) == ([i * i for i in range(count)], ["é" * i for i in range(count)])


@pytest.mark.parametrize(("run_up", "is_enough"), [(800, True), (1, False)])
def test_a_shared_stream_is_exact_however_long_the_memory(tiny_run, monkeypatch, run_up, is_enough):
    model, scored = load(tiny_run), []
    ids, rows = np.tile(model._split("test"), 2), model.scorer.rows
    expected = -model.scorer.running(ids, model.scorer.start)[0].sum(dtype=np.float64)
    monkeypatch.setattr(shared_stream, "RUN_UP", run_up)
    monkeypatch.setattr(model.scorer, "rows", lambda *given: scored.append(len(given[0])) or rows(*given))
    assert on_team(3, lambda team: shared_stream.shared_nats(model.scorer, ids, team)) == pytest.approx(expected, 1e-6)
    assert len(scored) == (3 if is_enough else 5) and max(scored) <= len(ids) // 3 + 1


@pytest.mark.thorough
@pytest.mark.parametrize("given", [PAIRS, SALES], ids=["translate", "forecast"])
def test_the_other_tasks(given, tmp_path):
    train(**given, **SMALL_NETWORK, max_steps=30, save_path=tmp_path)
    name, settings = settings_of(Run(tmp_path))
    settings.data_path = given["data_path"]
    task = listing.task_class(name)(settings)
    expected = task.test_together(Run(tmp_path).best(), ALONE)
    found = on_team(3, lambda team: task.test_together(Run(tmp_path).best(), team))
    assert found.measures == pytest.approx(expected.measures, rel=1e-4) and found.files.keys() == expected.files.keys()
