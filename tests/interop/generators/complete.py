"""Fails if the generated Python client lacks an operation, has an untyped reply, or has an invented model name."""

import importlib
import os
import re
import typing

import httpx
import tolva_client.models

PLACEHOLDER = re.compile(r"Type\d|Response\d|Item$|Body$|AdditionalProperty$|\d$")

document = httpx.get(f"{os.environ['URL']}/openapi.json").json()

# The generator invents a name for any object or enum that the document does not name.
models = set(tolva_client.models.__all__)
invented = models - set(document["components"]["schemas"])
invented |= {name for name in models if PLACEHOLDER.search(name)}
assert not invented, f"these models need a name in the document: {sorted(invented)}"

operations = [operation for methods in document["paths"].values() for operation in methods.values()]
for operation in operations:
    name = re.sub(r"[A-Z]", lambda capital: f"_{capital[0].lower()}", operation["operationId"])
    module = importlib.import_module(f"tolva_client.api.{operation['tags'][0]}.{name}")
    assert hasattr(module, "sync"), f"{name} parses no reply"
    returned = typing.get_type_hints(module.sync)["return"]
    replies = set(typing.get_args(returned)) - {type(None), tolva_client.models.ErrorReply}
    assert replies and typing.Any not in replies, f"{name} returns {returned}"

print(f"Python: all {len(operations)} operations are typed, and all {len(models)} models have names from the document.")
