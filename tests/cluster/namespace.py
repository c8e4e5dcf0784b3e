"""A namespace of the test cluster, driven as a user would: through kubectl and launch/kubernetes.sh."""

import json
import subprocess
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
PATIENCE = 600  # Seconds; only a failing check waits this long.


def until(condition, interval=0.5):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(interval)
    return value


def ending(pod):
    """Returns the exit code and termination message of a pod's container, or {} before its end."""
    statuses = pod["status"].get("containerStatuses", [{}])
    return statuses[0].get("state", {}).get("terminated", {})


class Namespace:
    def __init__(self, name, folder, level="restricted"):
        self.name, self.folder = name, folder
        self.kubectl("create", "namespace", name)
        modes = [f"pod-security.kubernetes.io/{mode}={level}" for mode in ("enforce", "warn")]
        self.kubectl("label", "namespace", name, *modes)
        until(lambda: self.get("serviceaccounts"))

    def kubectl(self, *arguments, text=None):
        command = ["kubectl", "--namespace", self.name, "--warnings-as-errors", *arguments]
        return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout

    def get(self, kind, **labels):
        selector = ",".join(f"app.kubernetes.io/{key}={value}" for key, value in labels.items())
        return json.loads(self.kubectl("get", kind, "--selector", selector, "--output=json"))["items"]

    def create(self, kind, name, spec):
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        self.kubectl("create", "--filename=-", text=json.dumps(manifest))

    def volume(self, claim="dist-ptb"):
        """Provides for a claim as a cloud would, with a disk that is root's and has a lost+found."""
        path = self.folder / claim
        (path / "lost+found").mkdir(parents=True)
        this_node = {"key": "kubernetes.io/hostname", "operator": "Exists"}
        spec = {
            "accessModes": ["ReadWriteOnce", "ReadOnlyMany"],
            "capacity": {"storage": "5Gi"},
            "claimRef": {"namespace": self.name, "name": claim},
            "local": {"path": str(path)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [this_node]}]}},
        }
        self.create("PersistentVolume", f"{self.name}-{claim}", spec)
        return path

    def launcher(self, *arguments):
        return [REPOSITORY / "launch/kubernetes.sh", "--namespace", self.name, *arguments]

    def launch(self, *arguments):
        return subprocess.run(self.launcher(*arguments), capture_output=True, text=True, timeout=PATIENCE)

    def outcomes(self, **labels):
        """Waits for the Jobs to end. Returns each one's last condition and the retries that it used."""

        def ended():
            found = []
            for job in self.get("jobs", **labels):
                last = job["status"].get("conditions", [{}])[-1]
                if last.get("type") not in ("Complete", "Failed"):
                    return None
                found.append((last["type"], job["status"].get("failed", 0)))
            return found

        return until(ended)

    def describe(self):
        print(self.kubectl("get", "jobs,pods"), self.kubectl("get", "events", "--field-selector=type=Warning"))
        for pod in self.get("pods"):
            if pod["status"]["phase"] != "Pending" and "containerStatuses" in pod["status"]:
                name = pod["metadata"]["name"]
                print(name, ending(pod).get("exitCode"), self.kubectl("logs", "--tail=20", name), sep="\n")
