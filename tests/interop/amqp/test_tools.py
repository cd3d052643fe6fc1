"""Tools that use RabbitMQ's management API beside AMQP."""

import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

from celery_tasks import connect
from rig import Consumer
from server import eventually

HERE = Path(__file__).parent


def api_url(broker):
    return f"http://guest:guest@{broker.addresses['rabbitmq-api']}"


def test_rascal_asserts_its_virtual_host_and_removes_it(broker):
    command = ["node", HERE / "rascal.js", broker.url(vhost="shop"), api_url(broker)]
    assert json.loads(subprocess.check_output(command)) == {"order": 7}
    with urlopen(f"http://{broker.addresses['rabbitmq-api']}/api/vhosts") as reply:
        assert [vhost["name"] for vhost in json.load(reply)] == ["/"]


def test_flower_shows_the_queues_on_its_broker_page(broker, tmp_path):
    with connect(broker.url(), "classic") as app:
        for _ in range(5):
            app.send_task("divide", (1, 1))
    channel = broker.channel()
    channel.basic_qos(prefetch_count=2)
    Consumer(channel, "jobs").take(2)

    socket = tmp_path / "flower.sock"
    options = [f"--unix-socket={socket}", f"--broker-api={api_url(broker)}/api/"]
    command = [sys.executable, "-m", "celery", "--app=celery_tasks", "flower", *options]
    environment = {"AMQP_URL": broker.url(), "QUEUE_TYPE": "classic", "PYTHONDONTWRITEBYTECODE": "1"}
    with subprocess.Popen(command, cwd=HERE, env=environment) as flower:
        try:
            eventually(socket.exists)
            page = subprocess.check_output(["curl", "-fsS", "--unix-socket", socket, "http://flower/broker"], text=True)
        finally:
            flower.kill()
    row = re.search(r'<tr id="jobs">(.*?)</tr>', page, re.DOTALL)[1]
    assert re.findall(r"<td[^>]*>\s*(.*?)\s*</td>", row)[:5] == ["jobs", "5", "2", "3", "1"]
