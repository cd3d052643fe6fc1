"""Processes the jobs of sqs_producer.py with boto3, until you press Ctrl-C.

Tolva serves the tenants in turn, so the small tenant does not wait behind the backlog of the large tenant.
"""

import contextlib
import os

import boto3

ENDPOINT = os.environ.get("SQS_ENDPOINT", "http://127.0.0.1:9324")


def main() -> None:
    # A server without users accepts any credentials.
    sqs = boto3.client(
        "sqs",
        endpoint_url=ENDPOINT,
        region_name="us-east-1",
        aws_access_key_id=os.environ.get("TOLVA_USER", "any"),
        aws_secret_access_key=os.environ.get("TOLVA_SECRET", "any"),
    )
    queue_url = sqs.get_queue_url(QueueName="reports")["QueueUrl"]

    while True:
        reply = sqs.receive_message(QueueUrl=queue_url, MaxNumberOfMessages=10, WaitTimeSeconds=20)
        for message in reply.get("Messages", []):
            print(message["Body"])
            # Deleting is the ack. If the worker fails before this call, the message is delivered again.
            sqs.delete_message(QueueUrl=queue_url, ReceiptHandle=message["ReceiptHandle"])


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
