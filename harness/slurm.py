"""A real Slurm cluster of two nodes, in namespaces of its own. Needs root, and Debian's Slurm and MUNGE."""

import os
import shutil
import subprocess
from pathlib import Path

import psutil

from harness.hosts import can_make_hosts
from harness.jobs import wait_until

_CONFIG = """
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool-%n
SlurmdPidFile=/run/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
# Slurm holds a requeued job back for this many seconds, and by default for 120.
AuthInfo=cred_expire=10
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=node1 NodeAddr=10.89.0.1 Port=6821 CPUs=4 Gres=gpu:4
NodeName=node2 NodeAddr=10.89.0.2 Port=6822 CPUs=4 Gres=gpu:4
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1 GraceTime=20
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""
_GPUS = "".join(f"Name=gpu File=/dev/{device}\n" for device in ("null", "zero", "full", "random"))  # Only numbers
_START = """
hostname node1
ip link set lo up
mount --bind hosts /etc/hosts
mount -t tmpfs tmpfs /run
mkdir /run/munge /run/state
ip netns add node2
ip link add link0 type veth peer name link0 netns node2
ip address add 10.89.0.1/24 dev link0
ip -n node2 address add 10.89.0.2/24 dev link0
ip link set link0 up
for device in lo link0; do ip -n node2 link set $device up; done
munged -F -f --key-file=$PWD/munge.key --seed-file=/run/seed --log-file=/run/munge.log &
until [ -S /run/munge/munge.socket.2 ]; do sleep 0.1; done
slurmctld -D &
slurmd -D -N node1 &
nsenter --net=/run/netns/node2 unshare --uts sh -c 'hostname node2; exec slurmd -D -N node2' &
touch started
wait
"""


def can_run_slurm():
    return can_make_hosts() and all(map(shutil.which, ("slurmctld", "slurmd", "munged", "srun")))


class Slurm:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.environment = os.environ | {"SLURM_CONF": str(self.folder / "slurm.conf")}

    def __enter__(self):
        hosts = "127.0.0.1 localhost\n10.89.0.1 node1\n10.89.0.2 node2\n"
        for name, text in {"slurm.conf": _CONFIG, "gres.conf": _GPUS, "hosts": hosts}.items():
            (self.folder / name).write_text(text)
        (self.folder / "munge.key").write_bytes(os.urandom(64))
        line = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with (self.folder / "daemons.log").open("w") as log:
            options = {"cwd": self.folder, "env": self.environment, "stdout": log, "stderr": log}
            self._outer = subprocess.Popen([*line, "sh", "-ec", _START], **options)
        try:
            wait_until((self.folder / "started").exists, 30)
            (self._first,) = psutil.Process(self._outer.pid).children()
            wait_until(lambda: self.output("sinfo", "--noheader", "--partition=usual", "--format=%D %T") == "2 idle")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._outer.kill()  # The kernel then ends everything in the namespace.
        self._outer.wait()

    def start(self, *line, cwd=None, **options):
        inside = ["nsenter", f"--target={self._first.pid}", "--net", "--mount", "--uts", "--pid"]
        line = [*inside, "env", f"--chdir={cwd or self.folder}", *map(str, line)]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(line, env=self.environment, **streams, **options)

    def output(self, *line, cwd=None):
        process = self.start(*line, cwd=cwd)
        output = process.communicate(timeout=150)[0].strip()
        assert process.returncode == 0, output
        return output
