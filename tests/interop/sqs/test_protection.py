"""A server with users makes no claim of encryption, or of a Deny policy, that is not true."""

import json

import pytest
from botocore.exceptions import ClientError

ALLOW = {"Sid": "send", "Effect": "Allow", "Principal": "*", "Action": "sqs:SendMessage"}
DENY = {"Sid": "block", "Effect": "Deny", "Principal": "*", "Action": "sqs:*"}


def policy(statement):
    return json.dumps({"Version": "2012-10-17", "Statement": statement})


ENCRYPTION = [{"SqsManagedSseEnabled": "true"}, {"SqsManagedSseEnabled": "True"}, {"KmsMasterKeyId": "alias/aws/sqs"}]
DENIALS = [
    {"Policy": policy([ALLOW, DENY])},
    {"Policy": policy(DENY)},
    {"Policy": policy([DENY | {"Effect": "deny"}])},
    {"Policy": policy([DENY | {"Condition": {"Bool": {"aws:SecureTransport": "false"}}}])},
]


def add_owner(broker):
    return broker.add_user("owner", "--plain", "--admin", "*")


def start_with_users(broker):
    secret = add_owner(broker)
    broker.start()
    return broker.client("owner", secret)


def attributes_of(sqs, name):
    url = sqs.get_queue_url(QueueName=name)["QueueUrl"]
    return sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]


def assert_refused(sqs, attributes, advice):
    """Neither creating nor changing a queue takes them, and neither changes anything else."""
    url = sqs.create_queue(QueueName="jobs")["QueueUrl"]
    before = attributes_of(sqs, "jobs")
    attributes = attributes | {"DelaySeconds": "5"}
    with pytest.raises(ClientError, match=f"InvalidAttributeValue.*{advice}"):
        sqs.create_queue(QueueName="new", Attributes=attributes)
    with pytest.raises(ClientError, match=f"InvalidAttributeValue.*{advice}"):
        sqs.set_queue_attributes(QueueUrl=url, Attributes=attributes)
    assert sqs.list_queues()["QueueUrls"] == [url]
    assert attributes_of(sqs, "jobs") == before


def test_encryption_and_deny_are_refused(unstarted_broker):
    sqs = start_with_users(unstarted_broker)
    for attributes in ENCRYPTION:
        assert_refused(sqs, attributes, "--disk-encrypted")
    for attributes in DENIALS:
        assert_refused(sqs, attributes, "users file")


def test_values_that_claim_nothing_are_accepted(unstarted_broker):
    sqs = start_with_users(unstarted_broker)
    harmless = {"SqsManagedSseEnabled": "false", "KmsDataKeyReusePeriodSeconds": "300", "Policy": policy([ALLOW])}
    sqs.create_queue(QueueName="jobs", Attributes=harmless | {"KmsMasterKeyId": ""})
    assert attributes_of(sqs, "jobs").items() >= harmless.items()


def test_an_encrypted_disk_allows_encryption_but_not_deny(unstarted_broker):
    unstarted_broker.flags["disk-encrypted"] = "yes"
    sqs = start_with_users(unstarted_broker)
    assert_refused(sqs, DENIALS[0], "users file")
    for name, attributes in [("sse", ENCRYPTION[0]), ("kms", ENCRYPTION[2])]:
        sqs.create_queue(QueueName=name, Attributes=attributes)
        assert attributes_of(sqs, name).items() >= attributes.items()


def test_claims_stored_with_no_users_are_hidden_and_logged_once_there_are_users(broker):
    claims = {"KmsMasterKeyId": "alias/key", "Policy": policy([ALLOW, DENY])}
    broker.client().create_queue(QueueName="managed", Attributes={"SqsManagedSseEnabled": "true"})
    broker.client().create_queue(QueueName="jobs", Attributes=claims)
    broker.client().create_queue(QueueName="closed", Attributes=DENIALS[1])
    assert attributes_of(broker.client(), "jobs").items() >= claims.items()

    secret = add_owner(broker)
    broker.crash_and_restart()
    sqs = broker.client("owner", secret)
    shown = attributes_of(sqs, "jobs")
    assert (attributes_of(sqs, "managed")["SqsManagedSseEnabled"], shown.get("KmsMasterKeyId")) == ("false", None)
    assert json.loads(shown["Policy"])["Statement"] == [ALLOW]
    assert "Policy" not in attributes_of(sqs, "closed")
    assert sqs.create_queue(QueueName="jobs", Attributes={"SqsManagedSseEnabled": "false"})["QueueUrl"]
    warnings = [line for line in (broker.directory / "server.log").read_text().splitlines() if "no effect" in line]
    assert [sum(name in line for line in warnings) for name in ('"jobs"', '"managed"', '"closed"')] == [2, 1, 1]

    del broker.flags["users"]
    broker.crash_and_restart()
    assert attributes_of(broker.client(), "jobs").items() >= claims.items()
