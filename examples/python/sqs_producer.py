"""Sends jobs for two tenants with boto3: first 20 for a large tenant, and then 2 for a small tenant.

Create the queue first: tolva queue create reports
"""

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

    for tenant, count in [("large", 20), ("small", 2)]:
        for number in range(1, count + 1):
            # On a standard queue, the message group is the tenant. The call returns when the message is on disk.
            sqs.send_message(QueueUrl=queue_url, MessageBody=f"{tenant} report {number}", MessageGroupId=tenant)
        print(f"confirmed {count} reports for {tenant}")


if __name__ == "__main__":
    main()
