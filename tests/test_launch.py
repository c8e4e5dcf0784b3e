"""The scripts in launch/."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[1]
AWKWARD = ["--data_path", "my corpus/*", '--save_path=it\'s "$HOME" `id`', ""]
needs_horovod = pytest.mark.skipif(not importlib.util.find_spec("horovod"), reason="needs Horovod")


def executable(path, text):
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def launch(tmp_path):
    """Runs a script from another folder, on a host whose nvidia-smi lists `gpus` GPUs."""

    def run(script, *arguments, gpus=0, **variables):
        listing = "".join(f"echo 'GPU {number}: Test'\n" for number in range(gpus))
        executable(tmp_path / "nvidia-smi", f"#!/bin/sh\n{listing or 'exit 9'}")
        inherited = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        env = inherited | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHON": sys.executable} | variables
        command = [REPOSITORY / "launch" / script, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600)

    return run


@pytest.fixture
def workers(launch, tmp_path):
    """Like `launch`, with a trainer that records how it was started. Returns each worker's record."""
    # `python -m` looks in the current folder first.
    (tmp_path / "dist_ptb").mkdir()
    (tmp_path / "dist_ptb/__init__.py").write_text(f"__path__.append({str(REPOSITORY / 'dist_ptb')!r})")
    (tmp_path / "dist_ptb/train.py").write_text(
        "import json, os, sys\n"
        "with open(f'{os.getpid()}.json', 'w') as record:\n"
        "    json.dump([sys.argv[1:], os.environ.get('CUDA_VISIBLE_DEVICES')], record)\n"
    )

    def run(*arguments, **options):
        done = launch(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return [json.loads(path.read_text()) for path in tmp_path.glob("*.json")]

    return run


def test_the_scripts_pass_shellcheck():
    scripts = [
        *REPOSITORY.glob("launch/**/*.sh"),
        *REPOSITORY.glob("tests/cluster/*.sh"),
        "tests/cluster/run",
    ]
    shellcheck = Path(sys.executable).with_name("shellcheck")
    subprocess.run([shellcheck, "--external-sources", *scripts], cwd=REPOSITORY, check=True)


@pytest.mark.parametrize("script", ["cpu.sh", "gpu.sh", "kubernetes.sh", "slurm.sh"])
def test_help_works_through_a_link(launch, tmp_path, script):
    (tmp_path / "a link").symlink_to(REPOSITORY / "launch" / script)
    done = launch(tmp_path / "a link", "--help")
    assert done.returncode == 0
    assert done.stdout.startswith(f"Usage: launch/{script} ")
    assert "shellcheck" not in done.stdout


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["cpu.sh"], "number of workers"),
        (["cpu.sh", "0"], "from 1 up"),
        (["cpu.sh", "--epochs=1"], "WORKERS must be"),
        (["gpu.sh", "--gpus"], "needs a value"),
        (["gpu.sh", "--gpus=0,2"], "no GPU 2"),
        (["gpu.sh", "--gpus=1,1"], "twice"),
        (["gpu.sh", "--hosts=localhost"], "one:4,two:4"),
        (["kubernetes.sh", "--print", "--name=A_b"], "lower-case"),
        (["kubernetes.sh", "--print", "--name", "a\nb"], "lower-case"),
        (["kubernetes.sh", "--print", "--name", "--workers=2"], "needs a value"),
        (["kubernetes.sh", "--print", "--workers=0"], "from 1 up"),
        (["kubernetes.sh", "--print", '--image=a", b: "c'], "image's name"),
        (["kubernetes.sh", "--print", "--memory=8"], "8Gi"),
        (["kubernetes.sh", "--print", "--save_path=elsewhere"], "sets --save_path itself"),
        (["kubernetes.sh", "--print", "--source=a\n--epochs=1"], "cannot hold"),
        (["kubernetes.sh", "--print", "--source", "#a"], "cannot hold"),
        (["kubernetes.sh", "--print", "--follow"], "choose one"),
        (["kubernetes.sh", "--print", "--save_path=s3://key:secret@bucket/run"], "unless it is s3://BUCKET/PATH"),
        (["slurm.sh", "--print", "--nodes=4-2"], "smaller number first"),
        (["slurm.sh", "--print", "--gpus=4", "--workers=3"], "cannot share"),
        (["slurm.sh", "--print", "--time=0:02:00"], "at least 5 minutes"),
        (["slurm.sh", "--print", "--partition=a\nreboot"], "plain name"),
    ],
)
def test_a_mistake_gets_one_line(launch, command, words):
    done = launch(*command, gpus=2)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr


def test_the_slurm_script_passes_flags_intact(launch, tmp_path):
    script = launch("slurm.sh", "--print", "--nodes", "2", "--gpus=4", "--time=1:00:00", *AWKWARD).stdout
    assert {"#SBATCH --nodes=2", "#SBATCH --gres=gpu:4", "#SBATCH --time=1:00:00"} <= set(script.splitlines())
    executable(tmp_path / "srun", '#!/bin/sh\nprintf "%s\\n" "$@"')
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    words = subprocess.check_output(["bash", "-c", script], env=variables, text=True).splitlines()
    assert words[words.index("dist_ptb.train") + 1 :] == ["--save_path=runs/slurm-7", "--require_gpu", *AWKWARD]


def test_a_missing_environment_gets_one_line(launch):
    done = launch("cpu.sh", "1", PYTHON="/no/python")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "uv sync" in done.stderr


@pytest.mark.parametrize(
    "host", [{}, {"gpus": 2, "CUDA_VISIBLE_DEVICES": ""}, {"gpus": 2, "CUDA_VISIBLE_DEVICES": "-1"}]
)
def test_with_no_gpu_it_says_what_to_run_instead(launch, host):
    done = launch("gpu.sh", **host)
    assert done.returncode == 2
    assert "launch/cpu.sh" in done.stderr


@pytest.mark.parametrize(
    ("options", "variables", "count", "visible"),
    [([], {}, 4, None), (["--gpus", "1,3"], {}, 2, "1,3"), ([], {"CUDA_VISIBLE_DEVICES": "2"}, 1, "2")],
)
def test_local_gpus_share_one_process(workers, options, variables, count, visible):
    records = workers("gpu.sh", *options, *AWKWARD, gpus=4, **variables)
    assert records == [[[f"--num_gpus={count}", *AWKWARD], visible]]


@needs_horovod
def test_hosts_get_a_process_for_each_gpu(workers):
    assert workers("gpu.sh", "--hosts=localhost:2,127.0.0.1:1", *AWKWARD) == [[["--require_gpu", *AWKWARD], None]] * 3


@pytest.mark.parametrize("count", [1, pytest.param(3, marks=needs_horovod)])
def test_cpu_workers_get_their_flags_intact_and_no_gpu(workers, count):
    assert workers("cpu.sh", str(count), *AWKWARD) == [[AWKWARD, ""]] * count


@pytest.mark.thorough
@needs_horovod
def test_two_cpu_workers_train(launch, tmp_path):
    sizes = ["--hidden_size=16", "--embedding_size=16", "--max_steps=3", "--log_every=1"]
    done = launch("cpu.sh", "2", "--save_path", "my run", *sizes)
    assert done.returncode == 0, done.stderr
    lines = (tmp_path / "my run/metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == [1, 2, 3]


@needs_horovod
def test_a_bad_flag_keeps_its_exit_code_under_horovod(launch):
    done = launch("cpu.sh", "2", "--no_such_flag=1")
    assert done.returncode == 2
    assert "no_such_flag" in done.stderr
    assert "Traceback" not in done.stderr
