"""Transactional workers in Java and on librdkafka give each output once, while they and the primary are killed."""

import itertools
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from nodes import HOSTS, PORTS

ADDRESSES = ",".join(f"{host}:{PORTS['kafka']}" for host in HOSTS)
SETTINGS = {"bootstrap.servers": ADDRESSES, "log_level": 0, "reconnect.backoff.max.ms": 500}
COMMANDS = {
    "java": ["java", "-XX:TieredStopAtLevel=1", "Doubler"],
    "librdkafka": [sys.executable, Path(__file__).with_name("doubler.py")],
}
PARTITIONS = 4
WORKERS = 2
INPUTS_PER_STEP = 200
PATIENCE_SECS = 90


class Pipeline:
    """Two workers between a topic of numbers and one of their doubles."""

    def __init__(self, name):
        self.name, self.source, self.target = name, f"{name}-in", f"{name}-out"
        admin = AdminClient(SETTINGS)
        for made in admin.create_topics([NewTopic(it, PARTITIONS) for it in (self.source, self.target)]).values():
            made.result()
        self.producer = Producer(SETTINGS | {"enable.idempotence": True})
        self.reader = Consumer(SETTINGS | {"group.id": "check", "enable.auto.commit": False})
        self.reader.assign([TopicPartition(self.target, index, 0) for index in range(PARTITIONS)])
        self.sent, self.outputs, self.workers = 0, Counter(), [None] * WORKERS

    def feed(self):
        for number in range(self.sent, self.sent + INPUTS_PER_STEP):
            self.producer.produce(self.source, str(number), partition=number % PARTITIONS)
        self.sent += INPUTS_PER_STEP

    def tend(self):
        """Starts the workers that have ended, and reads what is committed."""
        for index, worker in enumerate(self.workers):
            if worker is None or worker.poll() is not None:
                command = [*COMMANDS[self.name], ADDRESSES, self.source, self.target, f"{self.name}-{index}"]
                with Path(f"{self.name}.log").open("a") as log:
                    self.workers[index] = subprocess.Popen(command, stderr=log)
        self.producer.poll(0)
        self.outputs.update(int(it.value()) for it in self.reader.consume(1000, 0.005) if not it.error())

    def kill(self, index):
        self.workers[index].kill()
        self.workers[index].wait()


def tend_until(pipelines, is_done):
    deadline = time.monotonic() + PATIENCE_SECS
    while not is_done():
        assert time.monotonic() < deadline, [(it.name, it.sent, len(it.outputs)) for it in pipelines]
        for pipeline in pipelines:
            pipeline.tend()


def get_busy(pipeline):
    """Returns while its workers are in the middle of new input."""
    before = len(pipeline.outputs)
    pipeline.feed()
    tend_until([pipeline], lambda: len(pipeline.outputs) > before)


def check(nodes, failovers):
    pipelines = [Pipeline(name) for name in COMMANDS]
    for index in itertools.islice(itertools.cycle(range(WORKERS)), failovers):
        for pipeline in pipelines:
            get_busy(pipeline)
            pipeline.kill(index)
        primary = nodes.wait_until_whole()
        for pipeline in pipelines:
            get_busy(pipeline)
        nodes.stop(primary, signal.SIGKILL)
        nodes.start(primary)
    # A repeat of anything earlier would come before the last input of its partition.
    for pipeline in pipelines:
        pipeline.feed()
    tend_until(pipelines, lambda: all(len(it.outputs) >= it.sent for it in pipelines))
    for pipeline in pipelines:
        for index in range(WORKERS):
            pipeline.kill(index)
        assert pipeline.outputs == Counter(range(0, 2 * pipeline.sent, 2)), pipeline.outputs.most_common(5)
        print(f"{pipeline.name}: each of {pipeline.sent} outputs was given exactly once", flush=True)
        pipeline.reader.close()
