"""A processor that loses its local state rebuilds it from a changelog that has been compacted."""

import json
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from server import Server, eventually

WINDOW_START_MS = 1_700_000_000_000


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path, "kafka")
    server.start()
    yield server
    server.kill()


def http(server, method, path, **fields):
    body = json.dumps(fields).encode() if fields else None
    with urlopen(Request(f"http://{server.addresses['http']}/v1/{path}", body, method=method)) as reply:
        return json.load(reply)


@contextmanager
def running(server, app, state):
    command = [sys.executable, Path(__file__).with_name(app), server.addresses["kafka"], server.directory / state]
    with subprocess.Popen(command, cwd=server.directory) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.mark.parametrize("app", ["quix_app.py", "faust_app.py"])
def test_counts_go_on_from_a_compacted_changelog(server, app):
    settings = {"bootstrap.servers": server.addresses["kafka"]}
    admin, producer, counts = AdminClient(settings), Producer(settings), {}
    for made in admin.create_topics([NewTopic("words", 1), NewTopic("counts", 1)]).values():
        made.result()

    def say(reader, text, expected):
        for word in text.split():
            producer.produce("words", "1", word, timestamp=WINDOW_START_MS)
        producer.flush()

        def has_all():
            counts.update((it.key().decode(), json.loads(it.value())) for it in reader.consume(100, 0.05))
            return counts == expected

        eventually(has_all)
        eventually(lambda: lag() == 0)

    def lag():
        groups = http(server, "GET", "topics/words/groups")["groups"]
        return groups[0]["stats"]["lag"] if groups else None

    with closing(Consumer(settings | {"group.id": "check", "enable.auto.commit": False})) as reader:
        reader.assign([TopicPartition("counts", 0, 0)])
        with running(server, app, "first"):
            say(reader, "to be or not to be", {"to": 2, "be": 2, "or": 1, "not": 1})
            say(reader, "to be", {"to": 3, "be": 3, "or": 1, "not": 1})

        [changelog] = [it for it in http(server, "GET", "topics")["topics"] if "changelog" in it["name"]]
        assert changelog["retention"] == "compacted"
        path = f"topics/{changelog['name']}"
        http(server, "PUT", path, compactionLagMs=0)
        eventually(lambda: http(server, "GET", path)["stats"]["messages"] < changelog["stats"]["messages"])
        server.crash_and_restart()

        with running(server, app, "second"):
            say(reader, "be quick", {"to": 3, "be": 4, "or": 1, "not": 1, "quick": 1})
