"""Two network namespaces joined by one link, standing in for two hosts. Needs root and iproute2."""

import itertools
import json
import os
import shutil
import subprocess

from harness.jobs import Job

LINK = "link0"
ADDRESSES = "10.77.0.1", "10.77.0.2"


def can_make_hosts():
    return (
        bool(shutil.which("ip")) and subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode == 0
    )


class Hosts:
    def __init__(self, rate=None):
        self.names, self.rate = [f"dist-ptb-{os.getpid()}-{index}" for index in range(2)], rate
        self._ports = itertools.count(2222)

    def __enter__(self):
        try:
            for name in self.names:
                subprocess.run(["ip", "netns", "add", name], check=True)
            self.run(0, f"ip link add {LINK} type veth peer name {LINK} netns {self.names[1]}")
            for host, address in enumerate(ADDRESSES):
                self.run(host, f"ip address add {address}/24 dev {LINK}")
                self.run(host, f"ip link set {LINK} up")
                self.run(host, "ip link set lo up")
                if self.rate:
                    self.run(host, f"tc qdisc add dev {LINK} root tbf rate {self.rate} burst 1mb latency 20ms")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in self.names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)

    def on(self, host):
        # Horovod also connects to each host by its own name, so that name must lead to the link.
        named = ["unshare", "--uts", "sh", "-c", f'hostname {ADDRESSES[host]} && exec "$@"', "sh"]
        return ["ip", "netns", "exec", self.names[host], *named]

    def run(self, host, line):
        return subprocess.run([*self.on(host), *line.split()], check=True, capture_output=True).stdout

    def bytes_sent(self, host):
        return json.loads(self.run(host, f"ip -json -stats link show {LINK}"))[0]["stats64"]["tx"]["bytes"]

    def job(self, launcher, lines, folder):
        """Rank 0 runs on the first host, and the others on the second."""
        gloo = ["env", f"HOROVOD_GLOO_IFACE={LINK}", f"HOROVOD_GLOO_RENDEZVOUS_ADDR={ADDRESSES[0]}"]
        placed = [[*self.on(min(rank, 1)), *gloo, *line] for rank, line in enumerate(lines)]
        addresses = [f"{ADDRESSES[min(rank, 1)]}:{next(self._ports)}" for rank in range(len(lines))]
        return Job(launcher, placed, folder, addresses, prefix=self.on(0))
