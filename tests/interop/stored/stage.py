"""What a scene acts through, and where it says what a later version must find."""

from fronts import Fronts, tolva
from server import eventually

LONGEST_LEASE_MS = 12 * 3_600_000
DAY_MS = 24 * 3_600_000
# These tell of the process or the moment, and not of what is stored.
FLEETING_STATS = "memoryBytes", "hottestKeys", "blockedProducers", "oldestVisibleAgeMs", "consumers"
# The same of a message. Its times are told by the clock of the moment, which a check has set back.
FLEETING_FIELDS = "connection", "dueAtMs", "leaseEndsAtMs"


class Stage:
    """One life of the server. All that is made on it has a name that starts with `prefix`."""

    def __init__(self, server, prefix):
        self.server, self.prefix, self.fronts = server, prefix, Fronts(server.addresses)
        # Looks change nothing, so a check makes them all before the first probe.
        self.looks, self.probes = [], []

    def name(self, name):
        return f"{self.prefix}-{name}"

    def http(self, method, path, **fields):
        reply = self.fronts.ask("http", method, path, fields)
        assert not reply.get("error"), (method, path, reply)
        return reply

    def command(self, *arguments):
        tolva(self.server.directory, *arguments, "--url", f"tolva://{self.server.addresses['native']}")

    def make(self, kind, name, **settings):
        return Resource(self, kind, self.name(name)).put(**settings)

    def queue(self, name, **settings):
        return self.make("queues", name, **{"leaseMs": LONGEST_LEASE_MS} | settings)

    def look(self, path):
        """Expects that a GET will give what it gives now, and returns that."""
        reply = self.http("GET", path)
        for stat in FLEETING_STATS:
            reply.get("stats", {}).pop(stat, None)
        for message in reply.get("messages", []):
            for field in FLEETING_FIELDS:
                message.pop(field, None)
            (message.get("lastFailure") or {}).pop("atMs", None)
        self.looks.append({"ask": ["http", "GET", path], "expect": reply})
        return reply

    def probe(self, *ask, expect):
        self.probes.append({"ask": ask, "expect": expect})

    def ask_now_and_later(self, *ask):
        """Expects the same reply again, and returns it."""
        reply = self.fronts.ask(*ask)
        self.probe(*ask, expect=reply)
        return reply


class Resource:
    """A queue, topic, group, exchange or transaction, by HTTP."""

    def __init__(self, stage, kind, name):
        self.stage, self.name, self.path = stage, name, f"{kind}/{name}"

    def put(self, **settings):
        self.stage.http("PUT", self.path, **settings)
        return self

    def post(self, action, **fields):
        return self.stage.http("POST", f"{self.path}/{action}", **fields)

    def delete(self, part="", **fields):
        return self.stage.http("DELETE", self.path + part, **fields)

    def group(self, name, **settings):
        return Resource(self.stage, f"{self.path}/groups", name).put(leaseMs=LONGEST_LEASE_MS, **settings)

    def publish(self, *bodies, **fields):
        return self.post("messages", messages=[{"body": body} | fields for body in bodies])["results"]

    def lease(self, count=1, **fields):
        """Returns the receipts."""
        messages = self.post("lease", maxMessages=count, waitMs=5000, **fields)["messages"]
        assert len(messages) == count, (self.path, messages)
        return [message["receipt"] for message in messages]

    def settle(self, action, receipts, **fields):
        results = self.post(action, receipts=receipts, **fields)["results"]
        assert all(result["status"] == "ok" for result in results), (self.path, results)

    def await_stats(self, **stats):
        eventually(lambda: stats.items() <= self.stage.http("GET", self.path)["stats"].items())

    def probe(self, action, expect, **fields):
        self.stage.probe("http", "POST", f"{self.path}/{action}", fields, expect=expect)

    def probe_lease(self, *messages):
        """Expects that these, and no others, are handed out."""
        self.probe("lease", {"messages": messages}, maxMessages=100, waitMs=5000 if messages else 0)

    def probe_stats(self, **stats):
        self.stage.probe("http", "GET", self.path, expect={"stats": stats})
