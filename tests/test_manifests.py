"""The files in k8s/, and what launch/kubernetes.sh makes of them. tests/cluster/run runs them for real."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from dist_ptb.commands import pod
from dist_ptb.distributed.launchers import find_launcher

REPOSITORY = Path(__file__).resolve().parents[1]
needs_kubectl = pytest.mark.skipif(not shutil.which("kubectl"), reason="needs kubectl")


def index(text):
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text)}


def shipped():
    return index("---\n".join(path.read_text() for path in sorted((REPOSITORY / "k8s").glob("*.yaml"))))


def printed(*arguments):
    command = [REPOSITORY / "launch/kubernetes.sh", "--print", *arguments]
    return index(subprocess.check_output(command, text=True))


def jobs(objects):
    return [each for (kind, _), each in sorted(objects.items()) if kind == "Job"]


def pod_spec(job):
    return job["spec"]["template"]["spec"]


def trainer(job):
    return pod_spec(job)["containers"][0]


def environment(job):
    return {variable["name"]: variable["value"] for variable in trainer(job)["env"]}


def claims(job):
    volumes = pod_spec(job)["volumes"]
    return [each["persistentVolumeClaim"]["claimName"] for each in volumes if "persistentVolumeClaim" in each]


def assert_one_job(objects, name):
    """Every pod that Kubernetes would make gets its own rank, in one cluster of names that resolve."""
    configs, addresses = [], []
    for job in jobs(objects):
        assert job["spec"]["parallelism"] == job["spec"]["completions"]
        variables = environment(job)
        for number in range(job["spec"]["completions"]):
            hostname = f"{job['metadata']['name']}-{number}"
            configs.append(json.loads(pod.tf_config(variables["SERVICE"], int(variables["WORKERS"]), hostname)))
            addresses.append(f"{hostname}.{pod_spec(job)['subdomain']}:{pod.PORT}")
        service = objects["Service", pod_spec(job)["subdomain"]]["spec"]
        policy = objects["NetworkPolicy", name]["spec"]
        assert policy["ingress"] == [{"from": [{"podSelector": policy["podSelector"]}]}]
        assert service["selector"] == policy["podSelector"]["matchLabels"]
        assert service["selector"].items() <= job["spec"]["template"]["metadata"]["labels"].items()
        assert service["selector"]["app.kubernetes.io/instance"] == name
        assert {"name": "config", "configMap": {"name": name}} in pod_spec(job)["volumes"]
    assert [config["task"]["index"] for config in configs] == list(range(len(addresses)))
    assert all(config["cluster"] == {"worker": addresses} for config in configs)
    return len(addresses)


def test_the_mentions_of_the_worker_count_agree():
    assert assert_one_job(shipped(), "dist-ptb") > 1


def test_the_jobs_differ_only_in_their_size_and_in_rank_0s_claim():
    chief, worker = jobs(shipped())
    assert claims(chief) == ["dist-ptb"]
    assert claims(worker) == []
    pod_spec(chief)["volumes"].pop()
    trainer(chief)["volumeMounts"].pop()
    chief["spec"].update({size: worker["spec"][size] for size in ("completions", "parallelism")})
    assert yaml.dump(chief).replace("chief", "worker") == yaml.dump(worker)


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({}, "Set SERVICE"),
        ({"SERVICE": "a", "WORKERS": "0"}, "WORKERS"),
        ({"SERVICE": "a", "WORKERS": "2"}, "not one"),
    ],
)
def test_a_pod_with_no_place_in_the_job_is_a_users_mistake(variables, words):
    done = subprocess.run([sys.executable, "-m", "dist_ptb.pod"], env=variables, capture_output=True, text=True)
    assert done.returncode == 2
    assert words in done.stderr
    assert done.stderr.count("\n") == 1


@needs_kubectl
def test_with_no_options_the_launcher_prints_the_shipped_files():
    assert printed() == shipped()


@needs_kubectl
@pytest.mark.parametrize("workers", [1, 5])
def test_a_named_job_shares_nothing_with_another(workers):
    objects = printed("--name=no", "--namespace", "123", "--workers", str(workers))
    assert assert_one_job(objects, "dist-ptb-no") == workers
    assert not objects.keys() & shipped().keys()
    assert {each["metadata"]["namespace"] for each in objects.values()} == {"123"}
    assert [claims(job) for job in jobs(objects)] == [["dist-ptb-no"], []]
    assert {trainer(job)["image"] for job in jobs(objects)} == {"dist-ptb:cpu"}


@needs_kubectl
def test_options_reach_every_worker():
    options = [
        "--image=host:5000/dist-ptb:1",
        "--gpus=4",
        "--cpus=1.5",
        "--memory=9Gi",
        "--data_claim=dist-ptb-x",
    ]
    chief, worker = jobs(printed("--name=a", *options))
    sizes = {"cpu": "1.5", "memory": "9Gi", "nvidia.com/gpu": "4"}
    for job in chief, worker:
        assert trainer(job)["image"] == "host:5000/dist-ptb:1"
        assert trainer(job)["resources"] == {"requests": sizes, "limits": sizes}
        assert {"name": "data", "mountPath": "/data", "readOnly": True} in trainer(job)["volumeMounts"]
    assert claims(worker) == ["dist-ptb-x"]


@needs_kubectl
def test_gpus_select_the_gpu_image_and_are_required():
    for job in jobs(printed("--gpus=1")):
        assert trainer(job)["image"] == "dist-ptb:gpu" and trainer(job)["args"][-1] == "--require_gpu"


@needs_kubectl
def test_flags_stay_text():
    flags = ["--data_path", "/data/dist-ptb: 'é' \"b\" #c", "--source=$(id) `id` *&\\", "---"]
    objects = printed("--name=a", *flags)
    assert objects["ConfigMap", "dist-ptb-a"]["data"] == {"flags": "".join(f"{flag}\n" for flag in flags)}


@needs_kubectl
def test_a_run_in_a_store_needs_no_claim():
    objects = printed(
        "--save_path=s3://dist-ptb/run", "--secret=keys", "--runtime_class=nvidia", "--name=a", "--gpus=1"
    )
    assert "PersistentVolumeClaim" not in {kind for kind, _ in objects}
    for job in jobs(objects):
        assert not claims(job) and pod_spec(job)["runtimeClassName"] == "nvidia"
        assert {mount["name"] for mount in trainer(job)["volumeMounts"]} == {
            v["name"] for v in pod_spec(job)["volumes"]
        }
        assert trainer(job)["envFrom"] == [{"secretRef": {"name": "keys"}}]
        assert [word for word in trainer(job)["args"] if "save_path" in word] == ["--save_path=s3://dist-ptb/run"]


def test_the_kubeflow_manifest_fits_the_operators_schema():
    """The operator's own package has a model for each type in its OpenAPI schema. A model drops unknown fields."""
    from kubeflow_trainer_api import models

    def fits(model, manifest):
        return model.from_dict(manifest).to_dict() == manifest

    objects = index((REPOSITORY / "k8s/kubeflow/trainjob.yaml").read_text())
    runtime, job = objects["TrainingRuntime", "dist-ptb"], objects["TrainJob", "ptb"]
    assert fits(models.TrainerV1alpha1TrainingRuntime, runtime) and fits(models.TrainerV1alpha1TrainJob, job)
    job["spec"]["trainer"]["nodes"] = 2
    assert not fits(models.TrainerV1alpha1TrainJob, job)

    variables = {"PET_NNODES": "2", "PET_NODE_RANK": "1", "PET_MASTER_ADDR": "a-b-node-0-0.a-b", "PET_MASTER_PORT": "9"}
    launcher = find_launcher(variables)
    assert (launcher.rank, launcher.addresses()) == (1, ("a-b-node-0-0.a-b:9", "a-b-node-0-1.a-b:9"))
