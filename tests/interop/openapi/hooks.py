"""Aims Schemathesis's requests at things that exist, since a made-up name or receipt gets no further than a 404."""

import itertools
import re
from pathlib import Path

import scene
import schemathesis
from schemathesis.core.failures import AcceptedNegativeData
from schemathesis.openapi.checks import RejectedPositiveData

# A request that fits its schema may be refused for these reasons alone, which a JSON Schema cannot state.
BEYOND_A_SCHEMA = [
    # It depends on what the broker holds.
    r"is not a (receipt|cursor|message id)",
    r"there is no partition",
    r"has no schema version",
    r"does not route by headers",
    r'"code":"unroutable"',
    r"deliverAtMs.*the limit is 365 days",
    r"which cannot be changed",
    # It compares two fields, or two query parameters.
    r"backoff.initialMs is \d+; it must be from 0",
    r"requires? exactly one partition",
    r"requires countsLeased to be false",
    r"maxMessages is 0; it must be at least 1",
    r"hashHeader is only valid for",
    r"is its weight, and must be a whole number",
    r"two references are named",
    r"the pattern name is empty",
    r"and a deadLetterExchange; set one to null",
    r"give only one of offset, timeMs and from",
    r"headerValue needs header",
    r"the message has no body|give a body or a bodyRef|and not both|go together",
    # A schema counts characters.
    r"is \d+ bytes; the limit is 255 bytes",
    # It is in a language of its own.
    r"the schema (is empty|cannot be used as)",
    r"is not in the export format|is not base64|headers\[\d+\]\[0\]: invalid type",
    r"setting for a policy",
    r"is not a key of a RabbitMQ policy|is not a valid regular expression",
    r'"line \d+: |the file is empty',
    # To a schema 1.0 is 1, but a header keeps its type.
    r"too large for a numeric header",
    r"headers: expected text, a whole number",
]
# After one of these succeeds, the scene is as good as it was.
HARMLESS = re.compile(r"^GET |/preview/|/(messages|route|extend|resume|bindings)$")

STAGES = {"topics": scene.set_topic, "groups": scene.set_topic, "exchanges": scene.set_exchange}

numbers = itertools.count()
current = {}


def arrange(operation):
    """Sets the scene for an operation, unless it is still there from the last call, and returns what it issued."""
    if current.get("label") != operation.label:
        stage = STAGES.get(operation.tags[0], scene.set_queue)
        current.update(scene.NAMES, **stage(), label=operation.label)
        if "/schemas" in operation.path:
            current["version"] = scene.add_schema(scene.TOPIC if "{topic}" in operation.path else scene.QUEUE)
        if "{connection}" in operation.path:
            current["connection"] = scene.open_connection()
        if "{task}" in operation.path:
            current["task"] = scene.start_task()
        if "{policy}" in operation.path:
            scene.add_policy()
        if operation.method.upper() == "POST" and operation.path.endswith("}"):
            scene.call("DELETE", operation.path.format(**current))
        if "/transactions" in operation.path:
            current["transaction"] = f"pending-{next(numbers)}"
            if operation.method.upper() != "PUT":
                scene.prepare(current["transaction"])
    return current


def is_name(value):
    return isinstance(value, str) and 0 < len(value) <= 255 and value.isprintable()


def aim(value, real, field=None):
    """Swaps what is well formed for what is real, and leaves whatever is wrong as wrong as it was."""
    match field, value:
        case _, dict() if field not in ("body", "headers", "schema"):
            return {name: aim(inner, real, name) for name, inner in value.items()}
        case "receipts" | "ids" | "acks" | "publishes", list():
            return [aim(inner, real, field.removesuffix("s")) for inner in value]
        case "receipt" | "id" | "queue", str():
            return real[field]
        case "namespace", str() if is_name(value):
            return ""
    return value


def hasten(fields):
    """Shortens a long poll, which could last a minute, and a slow replay, which could last for ever."""
    wait, rate = re.fullmatch(r"([0-9]+)(\.0)?", str(fields.get("waitMs"))), fields.get("ratePerSec")
    if wait and 5 < int(wait[1]) <= 60_000:
        fields["waitMs"] = type(fields["waitMs"])(5)
    if type(rate) in (int, float) and rate > 0:
        fields["ratePerSec"] = max(rate, 1000)


def match_backoff(path, backoff):
    """A PATCH merges into the current backoff, so the current backoff must be of the same kind."""
    if isinstance(backoff, dict):
        scene.call("PUT", path, backoff={} if backoff.get("stepsMs") is None else {"stepsMs": [0]})


@schemathesis.hook
def before_call(context, case, kwargs):
    for fields in (case.query, case.body):
        if isinstance(fields, dict):
            hasten(fields)
    # Some keep their made-up names, to try the names themselves.
    if case.meta.phase.name == "fuzzing" and next(numbers) % 4 == 0:
        return
    real = arrange(case.operation)
    for name, value in case.path_parameters.items():
        if is_name(value) if name != "version" else str(value).isdigit() and int(value) < 2**32:
            case.path_parameters[name] = real.get(name, value)
    if isinstance(case.body, dict):
        case.body = aim(case.body, real)
        if case.operation.label.startswith("PATCH") and case.operation.tags[0] in ("queues", "groups"):
            match_backoff(case.operation.path.format(**real), case.body.get("backoff"))
    if isinstance(case.query, dict) and "namespace" in case.query:
        case.query["namespace"] = aim(case.query["namespace"], real, "namespace")


@schemathesis.hook
def after_call(context, case, response):
    if response.status_code == 200:
        with Path("reached").open("a") as reached:
            print(case.operation.label, file=reached)
        if not HARMLESS.search(case.operation.label):
            current.clear()


@schemathesis.hook
def filter_failure(context, failure, case, response):
    # A transaction whose id has been used gets the first one's outcome, and its messages are not looked at.
    if isinstance(failure, AcceptedNegativeData) and re.search(r'"transactionId".*"duplicate":true}$', response.text):
        return False
    return not (isinstance(failure, RejectedPositiveData) and re.search("|".join(BEYOND_A_SCHEMA), response.text))
