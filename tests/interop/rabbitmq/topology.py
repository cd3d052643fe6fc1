"""Moves that make, join and remove queues and exchanges."""

from dice import EXCHANGES, GRAVEYARD, QUEUES, ROUTING_KEYS
from pamqp.commands import Exchange, Queue
from scene import PREDECLARED
from steps import Step

EXCHANGE_TYPES = ["direct", "fanout", "topic", "headers"]
PATTERNS = ["#", "*", "a.*", "a.#", "#.b", "*.*.c", "a.#.b", "#.#"]
HEADERS = {"colour": ["red", "blue"], "size": [1, 2, "1"], "x-shape": ["round"]}
MATCHES = ["all", "any", "all-with-x", "any-with-x"]
# Longer than any run.
HOUR_MS = 3_600_000
BAD_ARGUMENTS = [
    {"x-max-length": -1},
    {"x-max-length": "2"},
    {"x-max-length-bytes": -1},
    {"x-message-ttl": -1},
    {"x-message-ttl": "soon"},
    {"x-expires": 0},
    {"x-overflow": "spill"},
    {"x-overflow": 1},
    {"x-max-priority": 256},
    {"x-max-priority": "high"},
    {"x-dead-letter-exchange": 1},
    {"x-dead-letter-routing-key": "a"},
    {"x-single-active-consumer": "yes"},
]


def declare_queue(dice):
    place, scene = dice.place(), dice.scene
    unused = [name for name in QUEUES if name not in scene.queues]
    name = dice.choice(QUEUES if dice.blunders() or not unused else unused)
    if dice.chance(0.1) and len(scene.queues) < 7:
        name = ""
    elif name in scene.queues and dice.chance(0.5):
        yield Step(place, Queue.Declare, scene.queues[name].fields)
        return

    is_quorum = bool(name) and dice.uses_quorum and dice.chance(0.6)
    fields = {"queue": name, "durable": True}
    if not is_quorum:
        fields |= dice.flags(exclusive=0.15, auto_delete=0.15, nowait=0.05 * bool(name))
        fields["durable"] = not fields.get("exclusive") or dice.chance(0.3)
    arguments = quorum_arguments(dice) if is_quorum else classic_arguments(dice)
    arguments |= dice.some({"x-message-ttl": [HOUR_MS], "x-expires": [HOUR_MS], "x-consumer-timeout": [HOUR_MS]}, 0.06)
    arguments |= dice.some({"note": ["ignored"], "x-owner": ["shop", 7]}, 0.06)
    if "x-max-length" not in arguments and not is_quorum:
        arguments |= dead_letter_route(dice) if dice.chance(0.5) else {}
    elif name and dice.chance(0.7):
        arguments |= {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": name + GRAVEYARD}
        yield Step(place, Queue.Declare, {"queue": name + GRAVEYARD, "durable": True})
    yield Step(place, Queue.Declare, fields | ({"arguments": arguments} if arguments else {}))


def classic_arguments(dice):
    arguments = dice.some({"x-max-priority": [1, 3, 5], "x-queue-type": ["classic"]}, 0.2)
    if dice.chance(0.35):
        arguments["x-max-length"] = dice.randint(0, 3)
        arguments |= dice.some({"x-overflow": ["drop-head", "reject-publish", "reject-publish-dlx"]}, 0.8)
        if arguments.get("x-overflow", "drop-head") == "drop-head" and not dice.drops_from_priority_queues:
            arguments.pop("x-max-priority", None)
    return arguments


def quorum_arguments(dice):
    arguments = {"x-queue-type": "quorum", "x-delivery-limit": dice.choice([0, 1, 2, 20])}
    return arguments | dice.some({"x-max-length": [2, 3]}, 0.2)


def dead_letter_route(dice):
    exchange = dice.choice(["", dice.exchange()])
    route = {"x-dead-letter-exchange": exchange}
    if dice.uses_cc or dice.chance(0.5):
        route["x-dead-letter-routing-key"] = dice.choice(ROUTING_KEYS if exchange else QUEUES)
    return route


def declare_queue_wrongly(dice):
    fields = {"queue": dice.choice(["new", "new", dice.choice(QUEUES)]), "durable": True}
    mistake = dice.choice([{"queue": "amq.mine"}, *({"arguments": arguments} for arguments in BAD_ARGUMENTS)])
    yield Step(dice.place(), Queue.Declare, fields | mistake)


def declare_exchange(dice):
    unused = [name for name in EXCHANGES if name not in dice.scene.exchanges]
    name = dice.choice(unused or EXCHANGES)
    fields = {"exchange": name, "exchange_type": dice.choice(EXCHANGE_TYPES)}
    fields |= dice.flags(durable=0.5, auto_delete=0.2, internal=0.06, nowait=0.05)
    if dice.chance(0.3):
        fields["arguments"] = {"alternate-exchange": dice.choice([*EXCHANGES, "amq.fanout"])}
    if name in dice.scene.exchanges:
        changed = dice.choice(list(fields))
        fields = dice.scene.exchanges[name].fields | {changed: fields[changed]}
    if dice.blunders():
        reserved = [{"exchange": each} for each in ("", "amq.mine", "amq.direct", "amq.topic")]
        fields |= dice.choice([*reserved, {"arguments": {"alternate-exchange": 1}}, {"exchange_type": "sideways"}])
    yield Step(dice.place(), Exchange.Declare, fields)


def declare_passively(dice):
    place = dice.place()
    fields = {"passive": True} | dice.flags(durable=0.3, auto_delete=0.3)
    if dice.chance(0.6):
        yield Step(place, Queue.Declare, {"queue": dice.queue(place)} | fields | dice.flags(exclusive=0.2))
    else:
        yield Step(place, Exchange.Declare, {"exchange": dice.exchange()} | fields)


def binding(dice, source):
    """The routing key and the arguments of a binding from that exchange."""
    kind = dice.scene.exchange_type(source)
    fields = {"routing_key": dice.choice(ROUTING_KEYS + PATTERNS if kind == "topic" else ROUTING_KEYS)}
    if kind == "headers":
        match = {"x-match": dice.choice(["most", 1])} if dice.blunders() else {"x-match": dice.choice(MATCHES)}
        fields["arguments"] = dice.some(HEADERS, 0.45) | match
    return fields


def bind_queue(dice):
    place, source = dice.place(), dice.exchange()
    means_last = dice.chance(0.05) and not dice.scene.channels[place].last_queue.endswith(GRAVEYARD)
    fields = {"queue": "" if means_last else dice.live_queue(place), "exchange": source}
    yield Step(place, Queue.Bind, fields | binding(dice, source) | dice.flags(nowait=0.05))


def bind_exchange(dice):
    source, destination = dice.exchange(), dice.exchange()
    # A binding between two of RabbitMQ's own exchanges would outlive the sequence.
    if source not in PREDECLARED or destination not in PREDECLARED:
        yield Step(dice.place(), Exchange.Bind, {"source": source, "destination": destination} | binding(dice, source))


def unbind(dice):
    if not dice.scene.bindings:
        return
    bound = dice.choice(dice.scene.bindings)
    fields = {key: value for key, value in bound.fields.items() if key != "nowait"}
    method, source = (Queue.Unbind, "exchange") if bound.method is Queue.Bind else (Exchange.Unbind, "source")
    if dice.blunders():
        fields |= dice.choice([{source: ""}, {source: "missing"}, {"routing_key": "other"}])
    if dice.scene.exchange_type(fields[source]) != "headers":
        fields.pop("arguments", None)
    step = Step(dice.place(), method, fields)
    named = dice.scene.binding(step)
    owner = dice.scene.owner(named.destination)
    if owner and owner.connection != step.place.connection and named not in dice.scene.standing_bindings:
        step = Step(owner, method, fields | {"queue": named.destination})
    yield step


def delete_queue(dice):
    place = dice.place()
    name = dice.queue(place)
    conditions = {} if dice.scene.is_quorum(name) else dice.flags(if_unused=0.4, if_empty=0.4)
    yield Step(place, Queue.Delete, {"queue": name} | conditions | dice.flags(nowait=0.05))


def delete_exchange(dice):
    yield Step(dice.place(), Exchange.Delete, {"exchange": dice.exchange()} | dice.flags(if_unused=0.5, nowait=0.05))


def purge(dice):
    place = dice.place()
    yield Step(place, Queue.Purge, {"queue": "" if dice.chance(0.1) else dice.queue(place)})
