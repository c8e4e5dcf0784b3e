"""The command of the pods in `k8s/`: works out this pod's place in the job, then becomes the trainer."""

import json
import os
import socket
import sys

PORT = 2222


def tf_config(service: str, workers: int, hostname: str) -> str:
    """Returns TF_CONFIG for one pod. Kubernetes names the pods of an indexed Job JOB-INDEX."""
    pods = [f"{service}-chief-0", *(f"{service}-worker-{index}" for index in range(workers - 1))]
    if hostname not in pods:
        raise ValueError(
            f"{hostname} is not one of the {workers} pods of {service}: "
            "the worker Job's completions must be WORKERS - 1."
        )
    return json.dumps(
        {
            "cluster": {"worker": [f"{pod}.{service}:{PORT}" for pod in pods]},
            "task": {"type": "worker", "index": pods.index(hostname)},
        }
    )


def main() -> None:
    service, workers = os.environ.get("SERVICE"), os.environ.get("WORKERS", "")
    try:
        if not service or not workers.isdecimal() or int(workers) < 1:
            raise ValueError("Set SERVICE to the headless Service's name and WORKERS to the number of pods.")
        os.environ["TF_CONFIG"] = tf_config(service, int(workers), socket.gethostname())
    except ValueError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    os.execv(sys.executable, [sys.executable, "-m", "dist_ptb.train", *sys.argv[1:]])
