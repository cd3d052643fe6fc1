"""The HTTP API, which also sets the scene and empties the dead-letter queue."""

import contextlib
import http.client
import json
import random
import time

from front import Front
from ledger import DEAD, QUEUES, STREAM

HOARDED_CONNECTIONS = 500


class Connection(http.client.HTTPConnection):
    """JSON over a connection that is kept, and made again after a failure."""

    def call(self, method, path, fields=None, headers=None):
        try:
            self.request(method, path, fields and json.dumps(fields).encode(), headers or {})
            reply = self.getresponse()
            text = reply.read()
        except Exception:
            self.close()
            raise
        if reply.status != 200:
            raise OSError(f"{method} {path}: {reply.status} {text}")
        return json.loads(text) if text.startswith(b"{") else text


class Http(Front):
    name = "http"
    faults = ("nack", "lapse", "dead-letter", "drop")

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.publisher = Connection(self.address)

    def connect(self):
        return contextlib.closing(Connection(self.address))

    def set_scene(self):
        retries = {"leaseMs": 1000, "backoff": {"stepsMs": [50, 200]}}
        with self.connect() as api:
            api.call("PUT", f"/v1/queues/{DEAD}", retries | {"maxAttempts": None})
            for queue in QUEUES:
                api.call(
                    "PUT", f"/v1/queues/{queue}", retries | {"partitions": 2, "maxAttempts": 3, "deadLetter": DEAD}
                )
            api.call("PUT", f"/v1/topics/{STREAM}", {"retention": "limits", "partitions": 2, "maxBytes": 32 << 20})

    def publish(self, destination, bodies):
        messages = [{"body": body.decode(), "orderingKey": str(random.randrange(10_000))} for body in bodies]
        reply = self.publisher.call("POST", f"/v1/topics/{destination}/messages", {"messages": messages})
        if any("error" in result for result in reply["results"]):
            raise OSError(reply)

    def leases(self, api, queue):
        while True:
            messages = api.call("POST", f"/v1/queues/{queue}/lease", {"maxMessages": 10, "waitMs": 200})["messages"]
            yield [m["body"].encode() for m in messages], {"receipts": [m["receipt"] for m in messages]}

    def consume(self):
        with self.connect() as api:
            for bodies, receipts in self.leases(api, self.name):
                fault = self.judge(bodies) if bodies else "lapse"
                if fault == "drop":
                    return
                if fault is None:
                    api.call("POST", f"/v1/queues/{self.name}/ack", receipts)
                elif fault != "lapse":
                    api.call("POST", f"/v1/queues/{self.name}/nack", receipts | {"permanent": fault == "dead-letter"})
                yield 0 if fault else len(bodies)

    def consume_dead_letters(self):
        with self.connect() as api:
            for bodies, receipts in self.leases(api, DEAD):
                for body in bodies:
                    self.ledger.settle(body, DEAD)
                if bodies:
                    api.call("POST", f"/v1/queues/{DEAD}/ack", receipts)
                yield len(bodies)

    def churn(self, name):
        topic, exchange = f"/v1/topics/{name}", f"/v1/exchanges/{name}"
        with self.connect() as api:
            api.call("PUT", topic, {"partitions": 2, "durability": random.choice(["memory", "write", "fsync"])})
            api.call("PUT", f"{topic}/groups/readers")
            api.call("PUT", exchange, {"type": "topic"})
            api.call("POST", f"{exchange}/bindings", {"topic": name, "key": "a.#"})
            for delay_ms in (0, 60_000):
                api.call("POST", f"{exchange}/messages", {"body": "left", "routingKey": "a.b", "delayMs": delay_ms})
            api.call("POST", f"{topic}/groups/readers/lease")
            api.call("GET", "/metrics")
            api.call("DELETE", exchange)
            api.call("DELETE", topic)

    def hoard_connections(self, secs):
        """Makes the server's descriptors climb for `secs`, to show that the soak would notice."""
        hoard = []
        while len(hoard) < HOARDED_CONNECTIONS:
            hoard.append(Connection(self.address))
            hoard[-1].call("GET", "/healthz")
            time.sleep(secs / HOARDED_CONNECTIONS)
            yield 1
