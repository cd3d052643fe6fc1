"""Scenes played through HTTP and the command line. Each leaves some kinds of record behind."""

from comparing import AT_LEAST
from stage import DAY_MS, LONGEST_LEASE_MS, Resource

OK = {"results": [{"status": "ok"}]}
EVERY_HEADER = {"null": None, "bool": True, "int": -7, "float": 1.5, "text": "é", "list": [1, "a"], "table": {"a": 1}}


def settings(stage):
    queue = stage.queue("settings", maxAttempts=2)
    queue.put(partitions=2, maxAgeMs=400 * DAY_MS, maxMessages=50, maxBytes=1 << 20, countsLeased=False)
    queue.put(overflow="reject", dedupeWindowMs=DAY_MS, publishRatePerSec=500, tier="gold", labels={"team": "tea"})
    queue.put(maxAttempts=9, maxRetryAgeMs=DAY_MS, deadLetter=stage.name("elsewhere"), deadLetterExpired=True)
    queue.put(backoff={"initialMs": 5, "factor": 3, "maxMs": 900, "jitter": 0.5}, maxPriority=7, order="none")
    queue.put(maxInFlight=3, ratePerSec=40, delivery="atMostOnce")
    stage.queue("memory", durability="memory", order="total", backoff={"stepsMs": [1, 20]}, maxAttempts=None)
    stage.queue("deleted").delete()
    stage.make("topics", "no-longer-a-stream", retention="limits").put(retention="acked")

    paused = stage.queue("paused")
    paused.publish("waits")
    paused.post("pause")
    paused.probe_lease()
    paused.probe("resume", {"paused": False})
    paused.probe_lease({"body": "waits"})


def attributes(stage):
    queue = stage.queue("attributes")
    queue.publish("plain")
    queue.post("messages", bodyBase64="/wAB", orderingKeyBase64="/g==")
    queue.post("messages", bodyRef="s3://bucket/object")
    queue.publish("delayed", delayMs=300 * DAY_MS)
    deduped, numbered = {"dedupeKey": "once"}, {"producerId": 77, "sequence": 5}
    rest = {"headers": EVERY_HEADER, "orderingKey": "k", "tenant": "acme", "priority": 9, "ttlMs": 300 * DAY_MS}
    (first,) = queue.publish("urgent", timestampMs=1_700_000_000_123, **deduped, **numbered, **rest)
    queue.await_stats(delayed=1)
    for repeat in deduped, numbered:
        queue.probe("messages", first | {"duplicate": True}, body="again", **repeat)
    queue.probe_lease({"body": "urgent"}, {"body": "plain"}, {"bodyBase64": "/wAB"}, {"bodyRef": "s3://bucket/object"})


def leases(stage):
    queue = stage.queue("leases", backoff={"stepsMs": [0]})
    queue.publish("extended", "acked", "backing off", "rescheduled", "retried", "released")
    extended, acked, backing_off, rescheduled, retried, released = ([receipt] for receipt in queue.lease(6))
    queue.settle("extend", extended, leaseMs=LONGEST_LEASE_MS)
    queue.settle("ack", acked)
    queue.settle("nack", backing_off, delayMs=DAY_MS)
    queue.settle("release", rescheduled)
    queue.settle("nack", rescheduled, delayMs=DAY_MS)
    queue.settle("nack", retried)
    queue.settle("release", released)
    queue.probe_lease({"body": "retried", "attempt": 2}, {"body": "released", "attempt": 1})
    queue.probe("ack", OK, receipts=extended)
    queue.probe_stats(acked=2, inFlight=2, delayed=2)

    run = stage.queue("run")
    run.publish("head", "follower", orderingKey="k")
    head, _follower = run.lease(2, perKey=2)
    run.probe("nack", OK, receipts=[head], delayMs=DAY_MS)
    run.probe_stats(inFlight=0, lag=2)


def losses(stage):
    queue = stage.queue("losses", deadLetter=None, maxMessages=2, overflow="dropOldest")
    queue.publish("abandoned")
    queue.settle("nack", queue.lease(), permanent=True)
    # A sweep passes over what is leased, so it is the group that finds this one expired.
    queue.publish("expired while leased", ttlMs=500)
    held = queue.lease()
    queue.publish("swept", ttlMs=500)
    queue.await_stats(expired=1)
    queue.settle("release", held)
    queue.post("lease")
    queue.await_stats(expired=2)
    for body in "dropped", "purged", "purged too":
        queue.publish(body)
    queue.await_stats(dropped=1)
    queue.post("purge")
    queue.publish("kept")


def dead_letters(stage):
    queue = stage.queue("failing", maxAttempts=1)
    queue.publish("out of attempts", "rejected", "discarded", headers={"trace": "a41f"})
    first, *others = queue.lease(3)
    queue.settle("nack", [first], reason="timed out")
    queue.settle("nack", others, permanent=True, reason="malformed")
    queue.await_stats(deadLetters=3, moving=0)
    queue.delete("/dead-letters", ids=[stage.http("GET", f"{queue.path}/dead-letters")["messages"][-1]["id"]])
    queue.probe("dead-letters/replay", {"replayed": 2})
    queue.probe_lease({"body": "out of attempts", "attempt": 1}, {"body": "rejected", "attempt": 1})


def unfinished_move(stage):
    full = stage.queue("full", maxMessages=1)
    full.publish("in the way")
    queue = stage.queue("moving", deadLetter=full.name)
    queue.publish("on its way")
    queue.settle("nack", queue.lease(), permanent=True, reason="no use")
    queue.await_stats(moving=1)
    stage.probe("http", "PUT", full.path, {"maxMessages": 5}, expect={"maxMessages": 5})
    queue.probe_stats(moving=0)
    full.probe_lease({"body": "in the way"}, {"body": "on its way", "deadLetter": {"reason": "no use"}})


def replay_to_one_group(stage):
    topic = stage.make("topics", "replayed")
    failing, early = topic.group("failing"), topic.group("early")
    topic.publish("order")
    failing.settle("nack", failing.lease(), permanent=True)
    failing.await_stats(deadLetters=1, moving=0)
    failing.post("dead-letters/replay")
    # A group that is made afterwards has to read the replay to learn that it is another's.
    skipping, late = topic.group("skipping"), topic.group("late")
    skipping.settle("ack", skipping.lease())
    skipping.post("lease")
    skipping.await_stats(lag=0)
    failing.probe_lease({"body": "order", "offset": 1})
    for group in early, late:
        group.probe_lease({"body": "order", "offset": 0})


def stream(stage):
    topic = stage.make("topics", "stream", partitions=2)
    topic.put(retention="limits")
    topic.publish("purged")
    topic.post("purge")
    for partition in range(2):
        topic.publish("a", "b", "c", partition=partition)
    topic.group("sought").post("seek", to={"offset": 2})
    topic.group("purged").post("purge")
    topic.group("deleted").delete()
    stage.command("group", "create", topic.name, "late", "--start", "latest")
    stage.command("send", topic.name, "by the native protocol")


def compaction(stage):
    topic = stage.make("topics", "compacted", retention="compacted", compactionLagMs=0)
    topic.publish("old", "new", orderingKey="kept")
    topic.publish("deleted", None, orderingKey="gone")
    topic.await_stats(messages=2)


def reserved_offsets(stage):
    queue = stage.queue("written", durability="write")
    (last,) = queue.publish("seen before its sync")
    # It is the gap that shows that the reservation was read.
    queue.probe("messages", {"offset": {AT_LEAST: last["offset"] + 2}}, body="after the gap")


def schemas(stage):
    queue = stage.queue("schemas")
    queue.post("schemas", format="avro", schema='"int"', compatibility="full")
    queue.post("messages", bodyBase64="Ag==")
    proto = 'syntax = "proto3"; message Other {} message Order { int32 id = 1; }'
    queue.post("schemas", format="protobuf", schema=proto, message="Order", compatibility="none")
    queue.post("schemas", format="jsonSchema", schema={"type": "object", "required": ["id"]}, compatibility="none")
    queue.publish({"id": 1})
    deleted = queue.post("schemas", format="jsonSchema", schema={"type": "object"})["version"]
    queue.delete(f"/schemas/{deleted}")
    queue.probe("messages", {"error": {"code": "invalid"}}, body={})
    queue.probe("schemas", {"version": deleted + 1}, format="jsonSchema", schema={})


def exchanges(stage):
    queue, rest = stage.queue("routed"), stage.make("exchanges", "rest", type="fanout", labels={"for": "strays"})
    by_key = stage.make("exchanges", "by-key", type="topic", alternate=rest.name)
    by_header = stage.make("exchanges", "by-header", type="headers", autoDelete=True)
    stage.make("exchanges", "direct").post("bindings", queue=queue.name, key="exact")
    stage.make("exchanges", "ring", type="consistentHash", hashHeader="a").post("bindings", queue=queue.name, key="2")
    stage.make("exchanges", "deleted").delete()
    by_key.post("bindings", queue=queue.name, key="*.paid")
    by_key.post("bindings", exchange=by_header.name, key="eu.#")
    by_key.post("bindings", queue=queue.name, key="unbound")
    by_key.delete("/bindings", queue=queue.name, key="unbound")
    by_header.post("bindings", queue=queue.name, headers={"a": 1, "b": "x", "c": True, "d": None}, match="any")
    by_key.publish("order 7", routingKey="us.paid")
    by_key.probe("route", {"topics": [queue.name]}, routingKey="eu.sent", headers={"a": 1})
    stage.queue("rerouting", deadLetterExchange={"name": by_key.name, "routingKey": "dead.paid"})


def transactions(stage):
    source, target = stage.queue("orders"), stage.queue("invoices")
    source.publish("nameless", "named", "prepared", "rolled back")
    receipts = iter(source.lease(4))

    def turn_into(body):
        acks = [{"queue": source.name, "receipts": [next(receipts)]}]
        return {"acks": acks, "publishes": [{"queue": target.name, "messages": [{"body": body}]}]}

    stage.http("POST", "transactions", **turn_into("nameless"))
    named = turn_into("named") | {"transactionId": stage.name("named")}
    outcome = stage.http("POST", "transactions", **named)
    prepared = stage.make("transactions", "prepared", timeoutMs=DAY_MS, **turn_into("prepared"))
    rolled_back = stage.make("transactions", "rolled-back", timeoutMs=DAY_MS, **turn_into("rolled back"))
    rolled_back.post("rollback")
    for transaction in Resource(stage, "transactions", named["transactionId"]), prepared, rolled_back:
        stage.look(transaction.path)
    stage.probe("http", "POST", "transactions", named, expect={"results": outcome["results"], "duplicate": True})
    rolled_back.probe("commit", {"error": {"code": "conflict"}})
    prepared.probe("commit", {"state": "committed"})
    source.probe_stats(acked=3)
    target.probe_lease({"body": "nameless"}, {"body": "named"}, {"body": "prepared"})


def interventions(stage):
    queue = stage.queue("interventions", tenantMaxInFlight=5, tenantRatePerSec=100)
    cancelled, early, _later = queue.publish("cancelled", "early", "later", delayMs=DAY_MS)
    queue.delete(f"/messages/{cancelled['id']}")
    queue.post(f"messages/{early['id']}/make-due")
    (failed,) = queue.publish("failed")
    made_due, receipt = queue.lease(2)
    queue.settle("nack", [receipt], reason="no stock", delayMs=DAY_MS)
    queue.settle("release", [made_due])
    path = f"{queue.path}/messages/{failed['id']}"
    stage.probe("http", "GET", path, expect={"state": "delayed", "lastFailure": {"reason": "no stock"}})
    queue.probe_lease({"body": "early"})


def policies(stage):
    queue = stage.queue("governed", maxAttempts=3)
    policy = stage.make("policies", "policy", pattern=queue.name, settings={"maxAttempts": 7})
    stage.look(policy.path)
    stage.probe("http", "DELETE", policy.path, expect={"deleted": True})
    stage.probe("http", "GET", queue.path, expect={"maxAttempts": 3})


def unfinished_task(stage):
    full = stage.queue("task-target", maxMessages=1)
    full.publish("in the way")
    queue = stage.queue("task-source")
    queue.publish("on its way")
    task = queue.post("move", to=full.name)
    queue.await_stats(moving=1)
    stage.probe("http", "PUT", full.path, {"maxMessages": 5}, expect={"maxMessages": 5})
    queue.probe_stats(moving=0, lag=0)
    stage.probe("http", "GET", f"tasks/{task['id']}", expect={"state": "finished", "done": 1})
    full.probe_lease({"body": "in the way"}, {"body": "on its way"})


SCENES = [
    settings,
    attributes,
    leases,
    losses,
    dead_letters,
    unfinished_move,
    replay_to_one_group,
    stream,
    compaction,
    reserved_offsets,
    schemas,
    exchanges,
    transactions,
    interventions,
    policies,
    unfinished_task,
]
