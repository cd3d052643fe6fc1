"""boto3, which speaks the JSON protocol."""

import hashlib
import uuid

import pytest
from rig import arn, depth, redrive_policy, refusal
from server import eventually

ATTRIBUTES = {
    "text": {"DataType": "String", "StringValue": "zoë <&>"},
    "price": {"DataType": "Number.euros", "StringValue": "1.5"},
    "image": {"DataType": "Binary", "BinaryValue": b"\x00\xff"},
}


def receive(sqs, url, **options):
    everything = {"MessageSystemAttributeNames": ["All"], "MessageAttributeNames": ["All"]}
    return sqs.receive_message(QueueUrl=url, WaitTimeSeconds=20, **everything, **options)["Messages"]


@pytest.mark.parametrize("suffix", ["", ".fifo"], ids=["standard", "fifo"])
def test_a_failing_message_is_retried_dead_lettered_and_redriven_across_crashes(broker, sqs, suffix):
    kind = {"FifoQueue": "true", "ContentBasedDeduplication": "true"} if suffix else {}
    group = {"MessageGroupId": "a"} if suffix else {}
    dead = sqs.create_queue(QueueName=f"dead{suffix}", Attributes=kind)["QueueUrl"]
    policy = {"RedrivePolicy": redrive_policy(f"dead{suffix}")}
    jobs = sqs.create_queue(QueueName=f"jobs{suffix}", Attributes=kind | policy)["QueueUrl"]
    sent = sqs.send_message(QueueUrl=jobs, MessageBody="注文 ✓", MessageAttributes=ATTRIBUTES, **group)
    assert sent["MD5OfMessageBody"] == hashlib.md5("注文 ✓".encode()).hexdigest()
    broker.crash_and_restart()

    [first] = receive(sqs, jobs)
    assert (first["MessageId"], first["Attributes"]["ApproximateReceiveCount"]) == (sent["MessageId"], "1")
    sqs.change_message_visibility(QueueUrl=jobs, ReceiptHandle=first["ReceiptHandle"], VisibilityTimeout=0)
    [second] = receive(sqs, jobs, VisibilityTimeout=1)
    assert second["Attributes"]["ApproximateReceiveCount"] == "2"
    eventually(lambda: (depth(sqs, jobs), depth(sqs, dead)) == ((0, 0), (1, 0)))
    broker.crash_and_restart()

    assert sqs.list_dead_letter_source_queues(QueueUrl=dead)["queueUrls"] == [jobs]
    source = {"SourceArn": arn(f"dead{suffix}")}
    sqs.start_message_move_task(**source)
    eventually(lambda: sqs.list_message_move_tasks(**source)["Results"][0]["Status"] == "COMPLETED")
    [again] = receive(sqs, jobs)
    assert (again["Body"], again["MessageAttributes"]) == ("注文 ✓", ATTRIBUTES)
    assert again["MD5OfMessageAttributes"] == sent["MD5OfMessageAttributes"]
    assert again["Attributes"]["ApproximateReceiveCount"] == "1"
    sqs.delete_message(QueueUrl=jobs, ReceiptHandle=again["ReceiptHandle"])
    broker.crash_and_restart()
    assert (depth(sqs, jobs), depth(sqs, dead)) == ((0, 0), (0, 0))


def test_a_message_in_flight_at_a_crash_comes_back(broker, sqs):
    jobs = sqs.create_queue(QueueName="jobs")["QueueUrl"]
    sqs.send_message(QueueUrl=jobs, MessageBody="held")
    [held] = receive(sqs, jobs, VisibilityTimeout=1)
    broker.crash_and_restart()
    assert [message["MessageId"] for message in receive(sqs, jobs)] == [held["MessageId"]]


def test_a_fifo_queue_keeps_its_order_and_drops_a_duplicate_sent_after_a_crash(broker, sqs):
    jobs = sqs.create_queue(QueueName="jobs.fifo", Attributes={"FifoQueue": "true"})["QueueUrl"]
    entries = [{"Id": it, "MessageBody": it, "MessageGroupId": "g", "MessageDeduplicationId": it} for it in "abcd"]
    assert len(sqs.send_message_batch(QueueUrl=jobs, Entries=entries[:3])["Successful"]) == 3
    broker.crash_and_restart()
    assert len(sqs.send_message_batch(QueueUrl=jobs, Entries=entries[2:])["Successful"]) == 2
    assert [message["Body"] for message in receive(sqs, jobs, MaxNumberOfMessages=10)] == list("abcd")


def test_a_batch_fails_entry_by_entry(sqs):
    jobs = sqs.create_queue(QueueName="jobs")["QueueUrl"]
    sqs.send_message(QueueUrl=jobs, MessageBody="x")
    [message] = receive(sqs, jobs)
    entries = [{"Id": "good", "ReceiptHandle": message["ReceiptHandle"]}, {"Id": "bad", "ReceiptHandle": "nonsense"}]
    reply = sqs.delete_message_batch(QueueUrl=jobs, Entries=entries)
    assert reply["Successful"] == [{"Id": "good"}]
    assert [(entry["Id"], entry["Code"]) for entry in reply["Failed"]] == [("bad", "ReceiptHandleIsInvalid")]


def test_an_error_has_both_its_class_and_its_older_code(sqs):
    with pytest.raises(sqs.exceptions.QueueDoesNotExist):
        sqs.get_queue_url(QueueName="absent")
    assert refusal(sqs.get_queue_url, QueueName="absent") == (400, "AWS.SimpleQueueService.NonExistentQueue")


def test_the_paginator_lists_every_queue(sqs):
    urls = [sqs.create_queue(QueueName=name)["QueueUrl"] for name in "abc"]
    pages = sqs.get_paginator("list_queues").paginate(PaginationConfig={"PageSize": 2})
    assert [page["QueueUrls"] for page in pages] == [urls[:2], urls[2:]]


def test_a_message_has_a_uuid_and_the_trace_id_of_its_request(sqs):
    def add_trace_id(request, **_):
        request.headers["X-Amzn-Trace-Id"] = "Root=1-request"

    sqs.meta.events.register("before-sign.sqs.SendMessage", add_trace_id)
    url = sqs.create_queue(QueueName="traced")["QueueUrl"]
    own = {"AWSTraceHeader": {"DataType": "String", "StringValue": "Root=1-own"}}
    for fields, expected in ({}, "Root=1-request"), ({"MessageSystemAttributes": own}, "Root=1-own"):
        sent = sqs.send_message(QueueUrl=url, MessageBody="x", **fields)
        (message,) = receive(sqs, url)
        assert message["MessageId"] == sent["MessageId"] == str(uuid.UUID(sent["MessageId"]))
        assert message["Attributes"]["AWSTraceHeader"] == expected
