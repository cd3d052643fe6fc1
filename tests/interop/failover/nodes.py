"""Three nodes on loopback, each with an address of its own."""

import json
import os
import subprocess
import urllib.request

from server import eventually

HOSTS = ["127.0.0.2", "127.0.0.3", "127.0.0.4"]
PORTS = {"http": 7680, "native": 7681, "peer": 7690, "sqs": 9324, "amqp": 5672, "kafka": 9092}
# All connections on loopback come from one address, so the firewall knows a node by its group id.
FIRST_GROUP_ID = 7000


def nft(command):
    subprocess.run(["nft", command], check=True)


class Nodes:
    def __init__(self, directory):
        assert os.getpid() == 1, "it must run in namespaces of its own"
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        nft("add table ip faults; add chain ip faults output { type filter hook output priority 0; }")
        self.directory = directory
        self.processes = {}
        init = ["cluster", "init", "--data-dir", HOSTS[0], "--cluster-key", "key", "--stripes", "4"]
        subprocess.run([os.environ["TOLVA"], *init], cwd=directory, check=True, capture_output=True)
        for host in HOSTS:
            self.start(host)

    def start(self, host):
        flags = [f"--{name}={host}:{port}" for name, port in PORTS.items()]
        flags += ["--data-dir", host, "--cluster-key", "key", "--election-timeout", "1s"]
        flags += ["--join", ",".join(f"{each}:{PORTS['peer']}" for each in HOSTS)]
        with (self.directory / f"{host}.log").open("a") as log:
            self.processes[host] = subprocess.Popen(
                [os.environ["TOLVA"], "serve", *flags],
                cwd=self.directory,
                stderr=log,
                group=FIRST_GROUP_ID + HOSTS.index(host),
            )

    def stop(self, host, signal):
        self.processes[host].send_signal(signal)
        self.processes[host].wait()

    def isolate(self, host):
        """Cuts it off from the other nodes. Clients still reach it."""
        nft(f"add rule ip faults output ip daddr {host} tcp dport {PORTS['peer']} drop")
        nft(f"add rule ip faults output meta skgid {FIRST_GROUP_ID + HOSTS.index(host)} tcp dport {PORTS['peer']} drop")

    def heal(self):
        nft("flush chain ip faults output")

    def report(self, host):
        try:
            with urllib.request.urlopen(f"http://{host}:{PORTS['http']}/v1/cluster", timeout=2) as reply:
                return json.load(reply)
        except OSError:
            return {"role": None, "nodes": []}

    def wait_for_primary(self, hosts):
        return eventually(lambda: next((host for host in hosts if self.report(host)["role"] == "primary"), None))

    def wait_until_whole(self):
        """Returns the primary."""

        def sees_all(host):
            return sorted(node["role"] for node in self.report(host)["nodes"]) == ["primary", "standby", "standby"]

        eventually(lambda: all(map(sees_all, HOSTS)))
        return self.wait_for_primary(HOSTS)
