"""What is in the broker when a generated request arrives."""

import json
import os
from http.client import HTTPConnection

NAMES = {"queue": "jobs", "topic": "events", "group": "audit", "exchange": "orders", "transaction": "pending"}
NAMES["policy"] = "limits"
QUEUE = "/v1/queues/jobs"
TOPIC = "/v1/topics/events"
GROUP = f"{TOPIC}/groups/audit"
EXCHANGE = "/v1/exchanges/orders"

# Between them, they have every form that a message can come back in.
MESSAGES = [
    {"body": "text", "orderingKey": "a", "dedupeKey": "b", "tenant": "c", "timestampMs": 1, "headers": {"d": [1]}},
    {"bodyBase64": "/w==", "orderingKeyBase64": "/w=="},
    {"bodyRef": "elsewhere"},
]

connection = HTTPConnection(os.environ["URL"].removeprefix("http://"), timeout=30)
spare = HTTPConnection(os.environ["URL"].removeprefix("http://"), timeout=30)


def call(method, path, tolerate=None, **fields):
    connection.request(method, path, json.dumps(fields).encode(), {"Authorization": f"Bearer {os.environ['SECRET']}"})
    reply = connection.getresponse()
    body = json.load(reply)
    if reply.status not in (200, tolerate):
        raise RuntimeError(f"{method} {path}: {body}")
    return body


def replace(path, **settings):
    call("DELETE", path, tolerate=404)
    call("PUT", path, **settings)


def fill(topic, group):
    """Leaves `group` a dead letter and messages to lease, and returns the receipt of one that is in flight."""
    call("POST", f"{topic}/messages", messages=[{"body": "dead"}, {"body": "held"}, *MESSAGES])
    dead, held = call("POST", f"{group}/lease", maxMessages=2, leaseMs=3_600_000)["messages"]
    call("POST", f"{group}/nack", receipts=[dead["receipt"]], permanent=True, reason="a test")
    delayed = call("POST", f"{topic}/messages", body="delayed", delayMs=3_600_000)
    return {"id": dead["id"], "receipt": held["receipt"], "message": delayed["id"]}


def set_queue():
    replace(QUEUE, durability="write")
    return fill(QUEUE, QUEUE)


def set_topic():
    replace(TOPIC, durability="write")
    call("PUT", GROUP)
    return fill(TOPIC, GROUP)


def set_exchange():
    issued = set_queue()
    replace(EXCHANGE, type="fanout")
    call("POST", f"{EXCHANGE}/bindings", queue=NAMES["queue"])
    return issued


def add_schema(topic):
    return call("POST", f"{topic}/schemas", format="jsonSchema", schema={"type": "object"})["version"]


def prepare(transaction):
    call("PUT", f"/v1/transactions/{transaction}", publishes=[{"queue": NAMES["queue"], "messages": MESSAGES}])


def add_policy():
    call("PUT", f"/v1/policies/{NAMES['policy']}", pattern="unused", settings={"maxAttempts": 3})


def start_task():
    return call("POST", f"{QUEUE}/dead-letters/start-replay")["id"]


def open_connection():
    """Returns the id of a connection other than the scene's own."""
    spare.close()
    spare.request("GET", "/v1/me", headers={"Authorization": f"Bearer {os.environ['SECRET']}", "User-Agent": "spare"})
    spare.getresponse().read()
    spare.request("GET", "/v1/connections?search=spare", headers={"Authorization": f"Bearer {os.environ['SECRET']}"})
    return json.load(spare.getresponse())["connections"][-1]["id"]
