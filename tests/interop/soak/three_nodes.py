"""A cluster, which takes the place of the lone `Victim`."""

import collections
import json
import os
import random
import subprocess
import urllib.request

from server import eventually
from victim import Victim


class ThreeNodes:
    def __init__(self, directory):
        hosts = [f"127.3.{os.getpid() % 256}.{number}" for number in (1, 2, 3)]
        key = directory / "key"
        self.nodes = []
        for host in hosts:
            (directory / host).mkdir()
            node = Victim(directory / host)
            node.addresses = dict.fromkeys(node.addresses, f"{host}:0")
            node.flags |= {"peer": f"{host}:7690", "join": ",".join(f"{it}:7690" for it in hosts), "cluster-key": key}
            node.flags["election-timeout"] = "1s"
            self.nodes.append(node)
        init = [os.environ["TOLVA"], "cluster", "init", "--cluster-key", key]
        subprocess.run(init, cwd=self.nodes[0].directory, env={}, check=True, capture_output=True)

    @property
    def addresses(self):
        """A client that takes several addresses gets all. The others are spread over the nodes."""
        every = {name: ",".join(node.addresses[name] for node in self.nodes) for name in ("native", "kafka")}
        return every | {name: node.addresses[name] for name, node in zip(("http", "sqs", "amqp"), self.nodes)}

    @property
    def counts(self):
        failovers = collections.Counter(failovers=self.last_epoch - self.first_epoch)
        return sum((node.counts for node in self.nodes), failovers)

    def start(self):
        for node in self.nodes:
            node.start()
        eventually(self.primary)
        self.first_epoch = self.last_epoch

    def primary(self):
        """None unless the other two are its standbys."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for node in self.nodes:
            with opener.open(f"http://{node.addresses['http']}/v1/cluster") as reply:
                report = json.load(reply)
            roles = sorted(member["role"] for member in report["nodes"])
            if report["role"] == "primary" and roles == ["primary", "standby", "standby"]:
                self.last_epoch = report["epoch"]
                return node
        return None

    def choose(self):
        primary = eventually(self.primary)
        return primary if random.random() < 0.5 else random.choice(self.nodes)

    def excused(self):
        return any(node.excused() for node in self.nodes)

    def pause(self, secs):
        self.choose().pause(secs)

    def crash(self):
        self.choose().crash()

    def check(self):
        for node in self.nodes:
            node.check()

    def stop(self):
        eventually(self.primary)
        for node in self.nodes:
            node.stop()

    def kill(self):
        for node in self.nodes:
            node.kill()
