"""Turns each purchase of http_producer.py into exactly one invoice, until you press Ctrl-C.

One transaction acks the purchase and publishes the invoice, so either both take effect or neither does.
"""

import contextlib
import json
import os
import sys
import urllib.error
import urllib.request
from http import HTTPStatus
from typing import Any

URL = os.environ.get("TOLVA_HTTP_URL", "http://127.0.0.1:7680")


def post(path: str, fields: dict[str, Any]) -> Any:
    """Returns the reply, or raises HTTPError if the status is not 200."""
    request = urllib.request.Request(URL + path, json.dumps(fields).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=30) as reply:
        return json.load(reply)


def invoice(purchase: str, receipt: str) -> None:
    transaction = {
        "acks": [{"queue": "purchases", "receipts": [receipt]}],
        "publishes": [{"queue": "invoices", "messages": [{"body": f"invoice for {purchase}"}]}],
    }
    try:
        post("/v1/transactions", transaction)
    except urllib.error.HTTPError as error:
        # 409: the lease has ended, and another worker has received the purchase.
        # 429: the invoices queue is full. The purchase is delivered again when its lease ends.
        if error.code not in (HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS):
            raise
        print(f"not invoiced {purchase}: {json.load(error)['error']['code']}", file=sys.stderr)
    else:
        print(f"invoiced {purchase}")


def main() -> None:
    while True:
        for message in post("/v1/queues/purchases/lease", {"waitMs": 20_000})["messages"]:
            invoice(message["body"], message["receipt"])


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
