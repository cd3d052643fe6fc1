"""Whether a reply is the one that a fixture expects."""

import hashlib
import json

AT_LEAST = "$atLeast"
LONGEST_TEXT = 1000
# A restored partition goes on from at least this offset.
FRESH_OFFSET = 2**50


def abridged(value):
    """Has a digest in place of each long text, which keeps a fixture small."""
    match value:
        case dict():
            return {name: abridged(field) for name, field in value.items()}
        case list():
            return [abridged(item) for item in value]
        case str() if len(value) > LONGEST_TEXT:
            return f"sha256:{hashlib.sha256(value.encode()).hexdigest()}"
    return value


def differences(expected, found, place="reply"):
    """A later version may add fields to a reply, so only those that are expected count."""
    match expected, found:
        case dict(), int() if AT_LEAST in expected and found >= expected[AT_LEAST]:
            pass
        case dict(), dict() if expected.keys() <= found.keys():
            for name in expected:
                yield from differences(expected[name], found[name], f"{place}.{name}")
        case list(), list() if len(expected) == len(found):
            for index, pair in enumerate(zip(expected, found, strict=True)):
                yield from differences(*pair, f"{place}[{index}]")
        # As text, since Python takes 1, 1.0 and True for equal.
        case _ if json.dumps(expected) != json.dumps(found):
            yield f"{place} is {json.dumps(found)}, and should be {json.dumps(expected)}"


def as_counted_now(step):
    """Format 1's `deadLetters` also counted the unrelated message that is in the way of the scene `unfinished_move`."""
    match step:
        case {"ask": ["http", "GET", path], "expect": {"stats": {"deadLetters": 2} as stats}} if "-moving" in path:
            return step | {"expect": step["expect"] | {"stats": stats | {"deadLetters": 1}}}
    return step


def is_of_open_transaction(step):
    """A restore aborts the one that the scene `kafka_transactions` leaves open."""
    return "-ledger" in json.dumps(step["ask"])


def after_restore(step, steps):
    """What a step expects of a restored backup, where a partition's end has moved on to a fresh offset."""
    fresh = {AT_LEAST: FRESH_OFFSET}
    expect = step["expect"]
    match step["ask"], expect:
        case ["http", "GET", path], {"partitions": list(partitions)} if path.endswith("/offsets"):
            # A group's `committed` and a topic's `start` are at the end when nothing is left, but a Kafka commit stays.
            moved = "end", "start", *(() if "/kafka:" in path else ("committed",))
            at_end = [{name: fresh for name in moved if it.get(name) == it["end"]} for it in partitions]
            return {"partitions": [it | changes for it, changes in zip(partitions, at_end, strict=True)]}
        case ["kafka", "produce", topic, *_], {"offset": offset} if offset >= stored_end(topic, steps):
            return expect | {"offset": fresh}
    return expect


def stored_end(topic, steps):
    (offsets,) = (step["expect"] for step in steps if step["ask"] == ["http", "GET", f"topics/{topic}/offsets"])
    return offsets["partitions"][0]["end"]
