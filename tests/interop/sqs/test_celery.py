"""A real Celery worker, across a crash of the server."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from celery_tasks import connect
from rig import arn, depth, redrive_policy
from server import eventually


@pytest.fixture
def queues(sqs):
    dead = sqs.create_queue(QueueName="dead")["QueueUrl"]
    attributes = {"RedrivePolicy": redrive_policy("dead"), "VisibilityTimeout": "3"}
    return sqs.create_queue(QueueName="jobs", Attributes=attributes)["QueueUrl"], dead


@pytest.fixture
def events(broker, queues):
    """Starts a worker, and gives a function that reads what it has run."""
    file = broker.directory / "events"
    file.touch()
    environment = os.environ | {"SQS_ADDRESS": broker.addresses["sqs"], "PYTHONPATH": str(Path(__file__).parent)}
    command = ["celery", "--app", "celery_tasks", "worker", "--concurrency", "1", "--loglevel", "info"]

    def start():
        return subprocess.Popen(command, cwd=broker.directory, env=environment, start_new_session=True)

    def read():
        # kombu 5.7.0 ends its worker if a poll meets a server that is down, so this restarts it as systemd would.
        if workers[-1].poll() is not None:
            workers.append(start())
        return file.read_text().splitlines()

    workers = [start()]
    yield read
    for worker in workers:
        with suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL)
        worker.wait()


def test_tasks_are_retried_dead_lettered_and_redriven_across_a_crash(broker, sqs, queues, events):
    jobs, dead = queues
    with connect(broker.addresses["sqs"]) as app:
        app.send_task("flaky")
        eventually(lambda: "flaky 2" in events() and depth(sqs, jobs) == (0, 0))
        assert set(events()) == {"flaky 0", "flaky 1", "flaky 2"}
        app.send_task("broken")
    eventually(lambda: depth(sqs, dead) == (1, 0))
    assert events().count("broken") == 2

    broker.crash_and_restart()
    (broker.directory / "mended").touch()
    sqs.start_message_move_task(SourceArn=arn("dead"))
    eventually(lambda: "mended" in events())
    eventually(lambda: (depth(sqs, jobs), depth(sqs, dead)) == ((0, 0), (0, 0)))
