"""Real Slurm and real Open MPI, in namespaces of their own."""

import json
import re
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from dist_ptb.distributed.launchers import find_launcher
from dist_ptb.distributed.rendezvous import candidate_ports, swap_addresses
from dist_ptb.errors import UserError
from dist_ptb.store.run import Run
from harness.jobs import ROOT, TRAIN, as_flags, losses, wait_until
from harness.slurm import Slurm, can_run_slurm

on_cluster = pytest.mark.xdist_group("slurm")
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe"]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    if not can_run_slurm():
        pytest.skip("needs root, Slurm and MUNGE")
    with Slurm(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@on_cluster
@pytest.mark.thorough
@pytest.mark.parametrize(
    "launcher",
    [
        ["srun", "-N2", "-n3", "--distribution=cyclic"],
        ["salloc", "-N2", "-n3", *MPIRUN, "-np", "3", "--map-by", "node"],
    ],
    ids=["srun", "mpirun"],
)
def test_three_tasks_on_two_nodes_train_one_processs_model(slurm, launcher, tiny, tiny_run, tmp_path):
    if not all(map(shutil.which, {"mpirun"} & set(launcher))):
        pytest.skip("needs Open MPI")
    assert "workers 3" in slurm.output(*launcher, *TRAIN, *as_flags(tiny), f"--save_path={tmp_path}")
    assert losses(tmp_path) == pytest.approx(losses(tiny_run), rel=1e-4)
    assert Run(tmp_path).result()["test_perplexity"] == pytest.approx(Run(tiny_run).result()["test_perplexity"], 1e-4)


FIT = """
import sys
from dist_ptb import api
from tests.support.keras_model import build, examples
objective = {"loss": "sparse_categorical_crossentropy", "metrics": ["accuracy"]}
api.fit(build(), examples(200), **objective, batch_size=48, log_every=1, save_path=sys.argv[1])
"""


@on_cluster
@pytest.mark.thorough
def test_a_keras_model_under_srun(slurm, tmp_path):
    """With nothing held out, the workers also share the metrics on the training data."""
    for tasks in "1", "2":
        said = slurm.output("srun", "-N", tasks, sys.executable, "-c", FIT, tmp_path / tasks, cwd=ROOT)
        assert f"workers {tasks}" in said
    assert losses(tmp_path / "2") == pytest.approx(losses(tmp_path / "1"), rel=1e-4)
    one, two = ([Run(tmp_path / tasks).result()[f"train_{name}"] for name in ("loss", "accuracy")] for tasks in "12")
    assert two == pytest.approx(one, rel=1e-4)


@on_cluster
@pytest.mark.thorough
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-N1 -n4 --gres=gpu:4", ["0", "1", "2", "3"]),
        ("-N1 -n2 --gres=gpu:4", ["01", "23"]),
        ("-N1 -n2 --gpus-per-task=2", ["01", "23"]),
        ("-N1 -n3 --gpus-per-task=1", ["0", "1", "2"]),
        ("-N2 -n2 --gres=gpu:3", ["012", "012"]),
    ],
)
def test_each_task_takes_its_own_of_the_gpus_that_slurm_shows(slurm, options, expected, tmp_path):
    program = "import json, os; json.dump(dict(os.environ), open(os.environ['SLURM_PROCID'], 'w'))"
    slurm.output("srun", *options.split(), sys.executable, "-c", program, cwd=tmp_path)
    taken = {}
    for variables in (json.loads(path.read_text()) for path in tmp_path.iterdir()):
        launcher = find_launcher(variables)
        taken[launcher.rank] = "".join(launcher.own_gpus(variables["CUDA_VISIBLE_DEVICES"].split(",")))
    assert [taken[rank] for rank in sorted(taken)] == expected


@on_cluster
@pytest.mark.thorough
@pytest.mark.parametrize(
    ("typed", "sizes"),
    [
        ("sh count", ["1"]),
        ("srun --overlap -N2 -n3 sh count", ["3", "3", "3"]),
        ("sbatch --wait -n1 --wrap='sh count'", ["1"]),
        ("sbatch --wait -N2 -n2 --wrap='srun sh count'", ["2", "2"]),
    ],
)
def test_what_is_typed_in_an_interactive_shell_finds_its_own_workers(slurm, typed, sizes, tmp_path):
    """All of these inherit the variables of the shell's step, which has three tasks but only one terminal."""
    program = "from dist_ptb.distributed.launchers import *; print(find_launcher().size)"
    (tmp_path / "count").write_text(f"{sys.executable} -c '{program}' >> sizes")
    (tmp_path / "typed").write_text(f'[ "$SLURM_PROCID" != 0 ] || {typed}')
    in_a_terminal = "import pty; pty.spawn('srun -N2 -n3 --wait=0 --pty sh typed'.split())"
    said = slurm.output(sys.executable, "-c", in_a_terminal, cwd=tmp_path)
    assert (tmp_path / "sizes").read_text().split() == sizes, said


@on_cluster
@pytest.mark.thorough
def test_a_job_outlives_its_time_limit_and_preemption_but_not_scancel(slurm, tiny, alone, tmp_path):
    settings = tiny | {"epochs": 900, "learning_rate": 0.002}
    options = ["--nodes=1-2", "--cpus=4", "--time=60", *as_flags(settings)]
    job = slurm.output("env", f"PYTHON={sys.executable}", ROOT / "launch/slurm.sh", *options, cwd=tmp_path).split()[-1]
    run, log = tmp_path / f"runs/slurm-{job}", tmp_path / f"slurm-{job}.out"

    def state():
        return slurm.output("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T")

    def trains_for_a_while():
        start = len(losses(run))
        wait_until(lambda: len(losses(run)) > start + 20)

    def is_requeued():
        wait_until(lambda: state() == "PENDING")

    trains_for_a_while()
    slurm.output("scontrol", "update", "NodeName=node2", "State=DRAIN", "Reason=test")
    slurm.output("scancel", "--signal=USR1", job)  # The warning, which Slurm would send only on its next round
    is_requeued()
    trains_for_a_while()
    slurm.output("sbatch", "--partition=urgent", "--cpus-per-task=4", "--wrap=true")
    is_requeued()
    trains_for_a_while()
    slurm.output("scancel", job)
    wait_until(lambda: state() == "CANCELLED")
    slurm.output("scontrol", "update", "NodeName=node2", "State=RESUME")

    said = log.read_text()
    assert re.findall(r"workers (\d)", said) == ["2", "1", "1"], said
    saved = list(dict.fromkeys(re.findall(r"saved at step (\d+)", said)))
    assert re.findall(r"Resuming from step (\d+)", said) == saved[:2], said
    found = losses(run)
    assert found == pytest.approx(alone(settings | {"max_steps": len(found)}), rel=1e-4)


def test_jobs_on_one_host_find_their_own_workers():
    """Another program holds the first job's first port, and says nothing."""
    with socket.create_server(("127.0.0.1", candidate_ports("1.0")[0])) as squatter, ThreadPoolExecutor(6) as pool:
        places = [(job, rank) for job in ("1.0", "1.1") for rank in (2, 1, 0)]
        found = list(pool.map(lambda place: swap_addresses("127.0.0.1", *place, 3), places))
        with squatter.accept()[0] as caller:
            assert caller.recv(100) == b""
    assert len(set(found[:3])) == len(set(found[3:])) == 1 and len({*found[0], *found[3]}) == 6


def test_slurms_lists_are_read():
    places = {
        "PROCID": 9,
        "STEP_NUM_TASKS": 11,
        "LOCALID": 1,
        "NODEID": 3,
        "CPUS_ON_NODE": 3,
        "JOB_ID": 5,
        "STEP_ID": 0,
    }
    places |= {"STEP_TASKS_PER_NODE": "4,2(x2),3", "STEP_NODELIST": "r[2-3]-gpu[07,09-12],login"}
    variables = {f"SLURM_{name}": str(value) for name, value in places.items()}
    launcher = find_launcher(variables)
    assert (launcher.local_size, launcher.first_node, launcher.threads()) == (3, "r2-gpu07", 1)
    with pytest.raises(UserError, match="3 workers but 2 GPUs"):
        launcher.own_gpus([0, 1])
    assert find_launcher(variables | {"SLURM_PTY_PORT": "1"}).size == 1
