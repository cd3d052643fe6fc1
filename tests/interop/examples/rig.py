"""A server with the queues that examples/README.md creates, and the examples of one language that run against it."""

import json
import os
import re
import signal
import subprocess
import urllib.request
from pathlib import Path

from server import PATIENCE_SECS, Server, eventually

EXAMPLES = Path(__file__).parents[3] / "examples"
README = (EXAMPLES / "README.md").read_text()
LANGUAGES = ["python", "node"]
PROTOCOLS = ["amqp", "sqs", "kafka", "http"]


def source(language, protocol, role):
    return EXAMPLES / language / (f"{protocol}_{role}.py" if language == "python" else f"{protocol}-{role}.js")


class Rig:
    def __init__(self, directory, language):
        self.language = language
        self.server = Server(directory, "amqp", "sqs", "kafka")
        self.workers = []
        # All workers append to the same files, so the lines are in the order in which the work was done.
        self.output = directory / "workers.out"
        self.errors = directory / "workers.err"

    def start(self):
        self.server.flags["cores"] = min(os.sched_getaffinity(0))
        self.server.start()
        addresses = self.server.addresses
        self.environment = os.environ | {
            "AMQP_URL": f"amqp://{addresses['amqp']}",
            "SQS_ENDPOINT": f"http://{addresses['sqs']}",
            "KAFKA_BROKERS": addresses["kafka"],
            "TOLVA_HTTP_URL": f"http://{addresses['http']}",
            "TOLVA_URL": f"tolva://{addresses['native']}",
        }
        for command in re.findall(r"^tolva (\w+ create [^#\n]+)", README, re.MULTILINE):
            self.tolva(*command.split())

    def stop(self):
        for worker in self.workers:
            worker.kill()
            worker.wait()
        self.server.kill()
        if self.workers:
            # pytest shows this if the test has failed.
            print(self.output.read_text(), self.errors.read_text())

    def run(self, *command):
        """Returns the lines that a successful command prints."""
        options = {"env": self.environment, "text": True, "timeout": PATIENCE_SECS}
        return subprocess.check_output(command, **options).splitlines()

    def tolva(self, *arguments):
        return self.run(os.environ["TOLVA"], *arguments)

    def stats(self, path):
        with urllib.request.urlopen(f"{self.environment['TOLVA_HTTP_URL']}/v1/{path}") as reply:
            return json.load(reply)["stats"]

    def produce(self, protocol):
        return self.run(self.language, source(self.language, protocol, "producer"))

    def start_worker(self, protocol):
        command = ["env", "--default-signal=INT", self.language, source(self.language, protocol, "worker")]
        with self.output.open("a") as output, self.errors.open("a") as errors:
            self.workers.append(subprocess.Popen(command, env=self.environment, stdout=output, stderr=errors))

    def wait_until(self, probe):
        """Fails at once if a worker exits first."""

        def probe_with_workers():
            assert all(worker.poll() is None for worker in self.workers), "a worker has exited"
            return probe()

        return eventually(probe_with_workers)

    def interrupt_workers(self):
        """Presses Ctrl-C, and returns the lines that the workers have printed."""
        for worker in self.workers:
            worker.send_signal(signal.SIGINT)
        for worker in self.workers:
            assert worker.wait(PATIENCE_SECS) in (0, -signal.SIGINT)
        return self.output.read_text().splitlines()
