"""The shipped manifests and launcher on a real cluster. `tests/cluster/run` starts one and runs this."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import yaml
from namespace import PATIENCE, REPOSITORY, Namespace, ending, until

# The low rate keeps rounding from growing, so that every step's loss can be compared closely.
FLAGS = [
    "--epochs=1",
    "--hidden_size=32",
    "--embedding_size=32",
    "--learning_rate=0.002",
    "--precision=float32",
    "--log_every=1",
    "--save_every=1",
]
# Every Job is Complete, and used none of its retries.
CLEAN = [("Complete", 0), ("Complete", 0)]


def losses(run):
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return [(record["step"], record["loss"]) for record in map(json.loads, lines)]


def steps_done(run):
    path = run / "metrics.jsonl"
    return path.read_text().count("\n") if path.exists() else 0


def assert_same_training(run, reference):
    (steps, found), (expected_steps, expected) = (zip(*losses(each), strict=True) for each in (run, reference))
    assert steps == expected_steps
    assert found == pytest.approx(expected, rel=1e-4)
    result, expected_result = (json.loads((each / "result.json").read_text()) for each in (run, reference))
    assert result["test_perplexity"] == pytest.approx(expected_result["test_perplexity"], rel=1e-4)


def shipped_with(flags, folder):
    """Copies k8s/, changing only the flags."""
    copy = shutil.copytree(REPOSITORY / "k8s", folder / "k8s")
    config = yaml.safe_load((copy / "flags.yaml").read_text())
    config["data"]["flags"] = "\n".join(flags)
    (copy / "flags.yaml").write_text(yaml.dump(config))
    return copy


def running_pod(namespace, component):
    pods = namespace.get("pods", component=component)
    return next((pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] == "Running"), None)


def trainer_process(pod):
    """This process shares the node's view of processes."""
    for process in subprocess.check_output(["pgrep", "--full", "dist_ptb.train"], text=True).split():
        hostname = pod.rpartition("-")[0]
        if f"HOSTNAME={hostname}\0" in Path(f"/proc/{process}/environ").read_text():
            return int(process)
    raise AssertionError(f"{pod} runs no trainer")


def run_image(namespace, **container):
    """Runs the image to its end in a lone pod, with the namespace's folder as its /volume."""
    namespace.folder.chmod(0o777)
    mounts = [{"name": "folder", "mountPath": "/volume"}]
    spec = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "containers": [{"name": "image", "image": "dist-ptb:cpu", "volumeMounts": mounts, **container}],
        "volumes": [{"name": "folder", "hostPath": {"path": str(namespace.folder)}}],
    }
    namespace.create("Pod", "image", spec)
    code = until(lambda: ending(namespace.get("pods")[0]))["exitCode"]
    log = namespace.kubectl("logs", "image")
    assert code == 0, log
    return log


@pytest.fixture
def namespace(tmp_path):
    """A new namespace that enforces the restricted Pod Security level."""
    made = Namespace(re.sub("[^a-z0-9]+", "-", tmp_path.name), tmp_path)
    yield made
    made.describe()  # Shown only if the check failed.
    made.kubectl("delete", "jobs", "--all")


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """The run folder of one unbroken process, started through the image's own entry point."""
    alone = Namespace("reference", tmp_path_factory.mktemp("reference"), "privileged")
    run_image(alone, args=["train", "--strategy=single", "--save_path=run", *FLAGS])
    return alone.folder / "run"


@pytest.fixture(scope="module", autouse=True)
def abandoned(tmp_path_factory):
    """A worker whose rank 0 is gone, as after an eviction at the very end. It waits beside the checks."""
    made = Namespace("abandoned", tmp_path_factory.mktemp("abandoned"))
    made.kubectl("apply", "--filename", shipped_with(["--join_timeout=3"], made.folder))
    made.kubectl("delete", "job", "dist-ptb-chief")
    return made


def test_the_image_is_not_root_and_has_bytecode_but_no_compiler(tmp_path):
    script = """
        test "$(id -u)" != 0
        if command -v cc || command -v gcc || command -v g++; then exit 1; fi
        cd /opt/venv/lib/python3*/site-packages
        ls dist_ptb/__pycache__/train.*.pyc tensorflow/__pycache__/__init__.*.pyc
    """
    log = run_image(Namespace("image", tmp_path, "privileged"), command=["sh", "-exc", script])
    assert "train.cpython" in log


def test_the_shipped_files_train_to_the_end(namespace, reference):
    run = namespace.volume() / "run"
    namespace.kubectl("apply", "--filename", shipped_with(FLAGS, namespace.folder))
    assert namespace.outcomes() == CLEAN
    assert [ending(pod)["exitCode"] for pod in namespace.get("pods")] == [0, 0]
    assert_same_training(run, reference)


def test_deleted_pods_cost_no_retry_and_change_no_loss(namespace, reference):
    run = namespace.volume("dist-ptb-three") / "run"
    command = namespace.launcher("--name=three", "--workers=3", *FLAGS)
    launcher = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    for component in "chief", "worker":
        start = steps_done(run)
        until(lambda start=start: steps_done(run) > start + 20, interval=0.05)
        namespace.kubectl("delete", "pod", running_pod(namespace, component), "--wait=false")
        until(lambda: not running_pod(namespace, "chief"))
        assert steps_done(run) < steps_done(reference), "the pod went too late to interrupt the training"
    until(lambda: running_pod(namespace, "chief"))
    assert "is running" in namespace.launch("--name=three").stderr

    log = launcher.communicate(timeout=PATIENCE)[0]
    print(log)
    assert launcher.returncode == 0
    assert log.count("Following dist-ptb-three-chief-0") == 3
    assert namespace.outcomes() == CLEAN

    copy = namespace.folder / "my copy"
    assert namespace.launch("--name=three", "--fetch", copy).returncode == 0
    subprocess.run(["diff", "--recursive", run, copy], check=True)
    assert "dist-ptb-three-fetch" not in namespace.kubectl("get", "pods")
    assert_same_training(copy, reference)


def test_a_late_start_and_a_killed_worker_change_no_loss(namespace, reference):
    namespace.kubectl("apply", "--filename", shipped_with([*FLAGS, "--peer_timeout=30"], namespace.folder))
    # With no volume yet, rank 0 cannot start, and its name does not resolve.
    worker = until(lambda: running_pod(namespace, "worker"))
    time.sleep(20)
    run = namespace.volume() / "run"
    until(lambda: steps_done(run) > steps_done(reference) / 2, interval=0.05)
    os.kill(trainer_process(worker), signal.SIGKILL)

    # The kill counts against its own Job. Rank 0 only lost a peer.
    assert namespace.outcomes() == [("Complete", 0), ("Complete", 1)]
    assert sorted(ending(pod)["exitCode"] for pod in namespace.get("pods")) == [0, 0, 75, 137]
    assert_same_training(run, reference)


def test_a_bad_flag_fails_at_once_and_the_mended_command_trains(namespace):
    run = namespace.volume() / "run"
    done = namespace.launch("--no_such_flag=1")
    assert done.returncode == 2
    assert "no_such_flag" in done.stderr.splitlines()[-1]
    assert namespace.outcomes() == [("Failed", 1), ("Failed", 1)]
    messages = [ending(pod)["message"] for pod in namespace.get("pods")]
    assert ["no_such_flag" in message for message in messages] == [True, True]

    (namespace.volume("corpus") / "my words.txt").write_text("the owl sees a vole\na vole sees it\n" * 2000)
    storage = {"accessModes": ["ReadOnlyMany"], "resources": {"requests": {"storage": "1Gi"}}}
    namespace.create("PersistentVolumeClaim", "corpus", storage)
    done = namespace.launch("--workers=1", "--data_claim=corpus", "--data_path", "/data/my words.txt", *FLAGS)
    assert done.returncode == 0, done.stdout + done.stderr
    assert namespace.outcomes() == CLEAN
    assert "vole" in (run / "vocab.txt").read_text().split()


def test_the_gpu_variant_is_admitted_and_waits_for_gpus(namespace):
    namespace.volume()
    variant = namespace.kubectl("kustomize", "--load-restrictor=LoadRestrictionsNone", REPOSITORY / "k8s/gpu")
    assert variant.count("- --require_gpu") == 2
    namespace.kubectl("apply", "--filename=-", text=variant)
    until(lambda: namespace.kubectl("get", "pods", "--output=yaml").count("Insufficient nvidia.com/gpu") == 2)

    with subprocess.Popen(namespace.launcher("--follow"), stderr=subprocess.PIPE, text=True) as launcher:
        first_line = launcher.stderr.readline()
        launcher.terminate()
    assert "Insufficient nvidia.com/gpu" in first_line


def test_the_advice_for_a_dead_node_gets_its_pod_replaced(namespace):
    """The node has no kubelet. A taint that no pod tolerates spares the five minutes that Kubernetes would wait."""
    namespace.create("Node", "dead", {"unschedulable": True})
    objects = list(yaml.safe_load_all(namespace.launch("--print", "--workers=1", "--save_path=s3://a/run").stdout))
    for job in (each for each in objects if each["kind"] == "Job"):
        job["spec"]["template"]["spec"]["nodeName"] = "dead"
    namespace.kubectl("apply", "--filename=-", text=yaml.dump_all(objects))
    (stuck,) = (pod["metadata"]["name"] for pod in until(lambda: namespace.get("pods")))
    namespace.kubectl("taint", "node", "dead", "lost=yes:NoExecute")
    with subprocess.Popen(namespace.launcher("--follow"), stderr=subprocess.PIPE, text=True) as launcher:
        advice = launcher.stderr.readline()
        launcher.terminate()
    assert [pod["metadata"]["name"] for pod in namespace.get("pods")] == [stuck]
    subprocess.run(advice.partition("run: ")[2].split(), check=True)
    until(lambda: any(pod["metadata"]["name"] != stuck for pod in namespace.get("pods")))
    assert not namespace.get("persistentvolumeclaims")
    namespace.kubectl("delete", "node", "dead")


def test_the_kubeflow_runtimes_pods_find_each_other(namespace):
    """No operator runs here, so this makes the Job and the Service that Kubeflow Trainer and JobSet would."""
    runtime, *_ = yaml.safe_load_all((REPOSITORY / "k8s/kubeflow/trainjob.yaml").read_text())
    job = runtime["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]
    job |= {"completions": 2, "parallelism": 2, "completionMode": "Indexed"}
    job["template"]["spec"]["subdomain"] = "ptb"
    index = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
    told = {"PET_NNODES": "2", "PET_MASTER_ADDR": "ptb-node-0-0.ptb", "PET_MASTER_PORT": "29500"}
    job["template"]["spec"]["containers"][0] |= {
        "args": [*FLAGS, "--max_steps=3", "--save_path=/tmp/run"],
        "env": [{"name": "PET_NODE_RANK", "valueFrom": index}, *({"name": k, "value": x} for k, x in told.items())],
    }
    selector = job["template"]["metadata"]["labels"]
    namespace.create("Service", "ptb", {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector})
    manifest = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "ptb-node-0"}, "spec": job}
    namespace.kubectl("create", "--filename=-", text=json.dumps(manifest))
    assert namespace.outcomes() == [("Complete", 0)]
    assert "workers 2" in namespace.kubectl("logs", "--selector=batch.kubernetes.io/job-completion-index=0")


def test_a_pod_without_peers_gives_up(abandoned):
    assert abandoned.outcomes() == [("Failed", 3)]
    for pod in abandoned.get("pods"):
        assert ending(pod)["exitCode"] == 1
        assert "dist-ptb-chief-0" in ending(pod)["message"].splitlines()[-1]
