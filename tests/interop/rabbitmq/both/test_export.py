"""A company's definitions are exported from RabbitMQ and applied to Tolva. Its programs must notice no change."""

import json
import os
import subprocess

import pytest
from pika.exceptions import AMQPConnectionError, ChannelClosedByBroker, NackError
from rig import declare, drain, publish, rabbitmq
from server import eventually

VHOSTS = "shop", "billing"
# The configure, write and read of each user, in each virtual host.
PERMISSIONS = {
    "ops": dict.fromkeys(VHOSTS, (".*", ".*", ".*")),
    "checkout": {"shop": ("", "^orders$", "")},
    "shipping": {"shop": (r"^shipping\.", r"^shipping\.|^amq\.default$", r"^shipping\.|^orders$")},
    "analyst": {"shop": (r"^(?!orders|shipping).*\.tap$", "tap", "orders$|tap"), "billing": ("", "", "^audit$")},
    "invoicer": {"billing": ("", "^invoices$", r"^invoices\.")},
    "watcher": dict.fromkeys(VHOSTS, ("", "", "")),
}
TAGS = {"ops": ["administrator"], "watcher": ["monitoring"]}


def login(user):
    return user, f"{user}'s pässword"


def records(fields, *rows):
    return [dict(zip(fields.split(), row, strict=True)) for row in rows]


def definitions():
    durable = {"durable": True, "auto_delete": False}
    queues = records(
        "vhost name arguments",
        ("shop", "shipping.orders", {"x-queue-type": "quorum"}),
        ("shop", "shipping.dead", {}),
        ("shop", "unrouted", {"x-queue-mode": "lazy", "x-owner": "platform"}),
        ("billing", "invoices.new", {"x-max-priority": 5}),
        ("billing", "invoices.few", {"x-max-length": 1}),
        ("billing", "audit", {}),
    )
    exchanges = records(
        "vhost name type arguments",
        ("shop", "orders", "topic", {}),
        ("shop", "dead", "fanout", {}),
        ("shop", "lost", "fanout", {}),
        ("billing", "invoices", "headers", {}),
        ("billing", "all", "fanout", {}),
    )
    return {
        "vhosts": [{"name": name} for name in VHOSTS],
        "users": [{"name": name, "password": login(name)[1], "tags": TAGS.get(name, [])} for name in PERMISSIONS],
        "permissions": records(
            "user vhost configure write read",
            *((user, vhost, *each) for user, vhosts in PERMISSIONS.items() for vhost, each in vhosts.items()),
        ),
        "topic_permissions": records("user vhost exchange write read", ("checkout", "shop", "orders", r"^eu\.", "")),
        "queues": [each | durable for each in queues],
        "exchanges": [each | durable for each in exchanges],
        "bindings": records(
            "vhost source destination_type destination routing_key arguments",
            ("shop", "orders", "queue", "shipping.orders", "*.paid", {}),
            ("shop", "dead", "queue", "shipping.dead", "", {}),
            ("shop", "lost", "queue", "unrouted", "", {}),
            ("shop", "amq.topic", "queue", "unrouted", "log.#", {}),
            ("billing", "invoices", "queue", "invoices.new", "", {"x-match": "all", "state": "new"}),
            ("billing", "invoices", "queue", "invoices.few", "", {"x-match": "any", "few": True}),
            ("billing", "invoices", "exchange", "all", "", {}),
            ("billing", "all", "queue", "audit", "", {}),
        ),
        "policies": records(
            "vhost name pattern apply-to priority definition",
            (
                "shop",
                "retry",
                r"^shipping\.",
                "quorum_queues",
                1,
                {"dead-letter-exchange": "dead", "delivery-limit": 3},
            ),
            ("shop", "fallback", "^orders$", "exchanges", 0, {"alternate-exchange": "lost"}),
            ("billing", "cap", ".*", "queues", 0, {"max-length": 3, "overflow": "reject-publish"}),
            ("billing", "keep", "^audit$", "queues", 9, {"queue-version": 2, "max-length": 100}),
        ),
    }


def reject_one(channel):
    method = eventually(lambda: channel.basic_get("shipping.orders")[0])
    channel.basic_reject(method.delivery_tag, requeue=False)
    return eventually(lambda: drain(channel, "shipping.dead"))


def order(key):
    return lambda channel: publish(channel, key, key, exchange="orders")


def invoice(*texts, priority=0, **headers):
    return lambda channel: publish(channel, "", *texts, exchange="invoices", priority=priority, headers=headers)


def bind(queue, exchange, key="#"):
    return lambda channel: channel.queue_bind(queue, exchange, key) and None


def take(queue):
    return lambda channel: drain(channel, queue)


# Each step has its user, its virtual host, what it does, and its result.
SCRIPT = [
    ("checkout", "shop", order("eu.paid"), None),
    ("checkout", "shop", order("eu.new"), None),
    ("checkout", "shop", order("us.paid"), 403),
    ("checkout", "shop", lambda it: publish(it, "shipping.orders", "forged"), 403),
    ("checkout", "shop", lambda it: publish(it, "", "forged", exchange="dead"), 403),
    ("checkout", "shop", take("shipping.orders"), 403),
    ("checkout", "shop", lambda it: declare(it, "mine"), 403),
    ("checkout", "billing", take("audit"), "no entry"),
    ("ops", "shop", take("unrouted"), ["eu.new"]),
    ("shipping", "shop", reject_one, ["eu.paid"]),
    ("shipping", "shop", order("eu.paid"), 403),
    ("shipping", "shop", lambda it: declare(it, "shipping.orders", queue_type="quorum"), None),
    ("shipping", "shop", lambda it: declare(it, "shipping.orders", queue_type="quorum", max_length=1), 406),
    ("shipping", "shop", lambda it: declare(it, "shipping.late"), None),
    ("shipping", "shop", bind("shipping.late", "orders", "*.late"), None),
    ("shipping", "shop", bind("shipping.late", "dead"), 403),
    ("shipping", "shop", lambda it: it.exchange_delete("orders"), 403),
    ("shipping", "shop", lambda it: publish(it, "unrouted", "direct"), None),
    ("shipping", "shop", take("unrouted"), 403),
    ("analyst", "shop", lambda it: declare(it, "orders.tap"), 403),
    ("analyst", "shop", lambda it: declare(it, "my.tap"), None),
    ("analyst", "shop", bind("my.tap", "orders"), None),
    ("analyst", "shop", bind("shipping.late", "orders"), 403),
    ("checkout", "shop", order("eu.late"), None),
    ("analyst", "shop", take("my.tap"), ["eu.late"]),
    ("analyst", "shop", take("shipping.late"), 403),
    ("shipping", "shop", lambda it: it.queue_purge("shipping.late").method.message_count, 1),
    ("ops", "shop", lambda it: publish(it, "log.error", "logged", exchange="amq.topic"), None),
    ("ops", "shop", take("unrouted"), ["direct", "logged"]),
    ("invoicer", "billing", invoice("a", "b", state="new"), None),
    ("invoicer", "billing", invoice("c", priority=5, state="new"), None),
    ("invoicer", "billing", invoice("d", state="new"), "nack"),
    ("invoicer", "billing", invoice("e", "f", few=True), "nack"),
    ("invoicer", "billing", take("invoices.new"), ["c", "a", "b"]),
    ("invoicer", "billing", take("invoices.few"), ["e"]),
    ("invoicer", "billing", take("audit"), 403),
    ("invoicer", "billing", lambda it: it.queue_delete("invoices.new"), 403),
    ("analyst", "billing", take("audit"), list("abcdef")),
    ("watcher", "billing", take("audit"), 403),
]


def play(broker, credentials, vhost, act):
    try:
        return act(broker.channel(credentials, vhost=vhost))
    except ChannelClosedByBroker as error:
        return error.reply_code
    except NackError:
        return "nack"
    except AMQPConnectionError:
        return "no entry"
    finally:
        broker.hang_up()


def check_script(broker):
    for number, (user, vhost, act, expected) in enumerate(SCRIPT):
        assert (number, play(broker, login(user), vhost, act)) == (number, expected)
    assert play(broker, ("ops", "guessed"), "shop", take("unrouted")) == "no entry"
    assert broker.request("GET", "queues/billing/audit", login=login("watcher"))[0] == 200
    assert broker.request("DELETE", "queues/billing/audit", login=login("watcher"))[0] == 401


@pytest.fixture
def source():
    broker = rabbitmq()
    broker.api("POST", "definitions", definitions())
    yield broker
    for path in [f"vhosts/{name}" for name in VHOSTS] + [f"users/{name}" for name in PERMISSIONS]:
        broker.api("DELETE", path)


def test_the_same_script_gets_the_same_results_from_both(source, tolva):
    export = source.api("GET", "definitions")
    assert not any("password" in user for user in export["users"])
    export["parameters"] = records("vhost component name value", ("shop", "shovel", "to-backup", {}))
    (tolva.directory / "export.json").write_text(json.dumps(export))
    secret = tolva.add_user(
        "root", *(word for right in ("admin", "publish", "consume") for word in (f"--{right}", "*"))
    )
    tolva.start()

    def apply():
        command = [os.environ["TOLVA"], "definitions", "apply", "export.json", "--users", "users.toml"]
        environment = {"TOLVA_URL": tolva.addresses["native"], "TOLVA_USER": "root", "TOLVA_SECRET": secret}
        done = subprocess.run(
            command, cwd=tolva.directory, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done

    shovel, guest = apply().stderr.splitlines()
    assert "to-backup" in shovel and "shovel" in shovel and "guest" in guest
    assert "nothing to change" in apply().stdout
    tolva.crash_and_restart()
    check_script(source)
    check_script(tolva.broker())
