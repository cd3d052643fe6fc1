"""Publishes purchases over HTTP, with dedupe keys and a delay. It needs only the standard library.

Create the queues first: tolva queue create purchases && tolva queue create invoices
"""

import json
import os
import urllib.request
from typing import Any

URL = os.environ.get("TOLVA_HTTP_URL", "http://127.0.0.1:7680")


def post(path: str, fields: dict[str, Any]) -> Any:
    """Returns the reply, or raises HTTPError if the status is not 200."""
    request = urllib.request.Request(URL + path, json.dumps(fields).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=30) as reply:
        return json.load(reply)


def publish(purchase: str, delay_ms: int = 0) -> None:
    # The reply is the confirm: it arrives when the message is on disk.
    reply = post("/v1/queues/purchases/messages", {"body": purchase, "dedupeKey": purchase, "delayMs": delay_ms})
    print("duplicate" if reply["duplicate"] else "stored", purchase)


def main() -> None:
    publish("purchase-1", delay_ms=2000)
    publish("purchase-2")
    publish("purchase-2")


if __name__ == "__main__":
    main()
