"""Scenes played through AMQP, Kafka, SQS and the schema registry."""

from datetime import UTC, datetime
from decimal import Decimal

from comparing import AT_LEAST
from kafka_wire import GZIP, TRANSACTIONAL
from pika import BasicProperties
from server import eventually

# A name space of its own. HTTP does not see it, so the messages there can be left held when the server is killed.
VIRTUAL_HOST = "shop"
OUT_OF_ORDER_SEQUENCE, STALE_EPOCH = 45, 47


def amqp_properties(stage):
    channel, name = stage.fronts.channel(VIRTUAL_HOST), stage.name("amqp")
    channel.exchange_declare(name, "topic", durable=True)
    channel.queue_declare(name, durable=True, arguments={"x-max-priority": 5})
    channel.queue_bind(name, name, "order.*")
    channel.basic_publish(name, "order.old", b"cleared")
    channel.queue_purge(name)
    headers = {"bytes": b"\xff\0", "decimal": Decimal("1.25"), "time": datetime(2020, 1, 2, tzinfo=UTC), "big": 1 << 40}
    texts = "content_type", "content_encoding", "correlation_id", "reply_to", "message_id", "type", "app_id"
    others = {"delivery_mode": 2, "priority": 3, "expiration": "9000000000", "timestamp": 1_700_000_000}
    properties = BasicProperties(headers=headers, **others, **{text: f"the {text}" for text in texts})
    channel.basic_publish(name, "order.new", b"\xfe every property", properties)
    assert len(stage.ask_now_and_later("amqp_take_all", VIRTUAL_HOST, name)) == 1


def amqp_deaths(stage):
    channel, queue, grave = stage.fronts.channel(VIRTUAL_HOST), stage.name("dying"), stage.name("dead")
    channel.queue_declare(grave, durable=True)
    route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": grave}
    channel.queue_declare(queue, durable=True, arguments=route | {"x-max-length": 1, "x-delivery-limit": 0})

    def await_deaths(count):
        eventually(lambda: channel.queue_declare(grave, passive=True).method.message_count == count)

    for count, (body, requeue) in enumerate([(b"rejected", False), (b"out of attempts", True)], 1):
        channel.basic_publish("", queue, body)
        channel.basic_reject(channel.basic_get(queue)[0].delivery_tag, requeue)
        await_deaths(count)
    channel.basic_publish("", queue, b"expired", BasicProperties(expiration="1"))
    await_deaths(3)
    channel.basic_publish("", queue, b"dropped")
    channel.basic_publish("", queue, b"alive")
    await_deaths(4)
    letters = stage.ask_now_and_later("amqp_take_all", VIRTUAL_HOST, grave)
    assert len({letter["headers"]["x-first-death-reason"] for letter in letters}) == 4, letters


def kafka(stage):
    topic, producer, epoch = stage.name("kafka"), 4242, 1
    records = [["key", "value"], [None, "no key"], ["tombstone", None]]
    stage.fronts.kafka("create", topic)
    # Sent again, it is not stored, and has the same offset.
    assert stage.ask_now_and_later("kafka", "produce", topic, producer, epoch, 0, records)["error"] == 0
    assert stage.fronts.kafka("commit", topic, "billing", 2, "a note")["error"] == 0
    stage.probe("kafka", "committed", topic, "billing", expect={"error": 0, "offset": 2, "metadata": "a note"})
    for turn, expect in [
        ((epoch, len(records) + 1), {"error": OUT_OF_ORDER_SEQUENCE}),
        ((epoch - 1, len(records)), {"error": STALE_EPOCH}),
        ((epoch, len(records)), {"error": 0, "offset": len(records)}),
    ]:
        stage.probe("kafka", "produce", topic, producer, *turn, records, expect=expect)


def kafka_transactions(stage):
    """The first is aborted, and the second is still open. Its batch is compressed."""
    topic, kafka = stage.make("topics", "ledger", retention="limits"), stage.fronts.kafka
    for value in "aborted", "open":
        producer = kafka("begin", topic.name, topic.name, "billing", 7)
        records = [["key", value * 6]] * 4
        assert kafka("produce", topic.name, *producer, 0, records, GZIP | TRANSACTIONAL)["error"] == 0
        if value == "aborted":
            assert kafka("end", topic.name, *producer, False)["error"] == 0
    stage.probe("kafka", "committed", topic.name, "billing", expect={"offset": -1})
    stage.probe("kafka", "end", topic.name, *producer, True, expect={"error": 0})
    stage.probe("kafka", "committed", topic.name, "billing", expect={"offset": 7})
    expected = [{"offset": offset, "body": "open" * 6} for offset in range(4, 8)]
    stage.probe("http", "GET", f"{topic.path}/messages", expect={"messages": expected})


def kafka_backlog(stage):
    """An ordinary group that becomes a Kafka position keeps what it had yet to read."""
    topic = stage.make("topics", "kafka-backlog", retention="acked")
    workers = topic.group("workers")
    topic.group("kafka:late")
    topic.publish("read", "unread", "unread too")
    workers.settle("ack", workers.lease(3))
    assert stage.fronts.kafka("commit", topic.name, "late", 1, "")["error"] == 0
    assert stage.look(topic.path)["stats"]["messages"] == 2


def sqs(stage):
    name = stage.name("sqs.fifo")
    attributes = {"FifoQueue": "true", "MaximumMessageSize": "2048", "KmsMasterKeyId": "alias/key"}
    stage.fronts.sqs("CreateQueue", {"QueueName": name, "Attributes": attributes, "tags": {"team": "tea"}})
    queue = {"QueueUrl": f"http://localhost/000000000000/{name}"}
    typed = {
        "price": {"DataType": "Number.euros", "StringValue": "1.50"},
        "seal": {"DataType": "Binary", "BinaryValue": "/wA="},
    }
    message = {"MessageBody": "order", "MessageGroupId": "g", "MessageDeduplicationId": "d", "MessageAttributes": typed}
    sent = stage.ask_now_and_later("sqs", "SendMessage", queue | message)
    assert stage.ask_now_and_later("sqs", "GetQueueAttributes", queue | {"AttributeNames": ["All"]})["Attributes"]
    stage.probe("sqs", "ListQueueTags", queue, expect={"Tags": {"team": "tea"}})
    received = {"MessageId": sent["MessageId"], "Body": "order", "MessageAttributes": typed}
    receive = queue | {"MessageAttributeNames": ["All"], "MaxNumberOfMessages": 10, "WaitTimeSeconds": 5}
    stage.probe("sqs", "ReceiveMessage", receive, expect={"Messages": [received]})


def schema_registry(stage):
    money, sales, removed = stage.name("money"), stage.name("sales-value"), stage.name("removed")

    def ask(method, path, **fields):
        reply = stage.fronts.ask("registry", method, path, fields)
        assert not isinstance(reply, dict) or "error_code" not in reply, (path, reply)
        return reply

    # A descriptor of `message Money {}`.
    ask("POST", f"subjects/{money}/versions", schemaType="PROTOBUF", schema="IgcKBU1vbmV5")
    sale = {"schemaType": "PROTOBUF", "references": [{"name": "money.proto", "subject": money, "version": 1}]}
    for fields in "", "optional Money total = 1;":
        sale["schema"] = f'import "money.proto"; message Sale {{ {fields} }}'
        schema_id = ask("POST", f"subjects/{sales}/versions", **sale)["id"]
    ask("DELETE", f"subjects/{sales}/versions/1")
    ask("PUT", f"config/{sales}", compatibility="FULL_TRANSITIVE", normalize=True)
    ask("PUT", f"mode/{money}", mode="READONLY")
    removed_id = ask("POST", f"subjects/{removed}/versions", schema=f'{{"type": "int", "doc": "{removed}"}}')["id"]
    ask("DELETE", f"subjects/{removed}")
    ask("DELETE", f"subjects/{removed}?permanent=true")

    for path in f"schemas?deleted=true&subjectPrefix={stage.prefix}", f"config/{sales}", f"mode/{money}":
        stage.ask_now_and_later("registry", "GET", path)
    stage.probe("registry", "GET", f"schemas/ids/{removed_id}", expect={"error_code": 40403})
    last_id = {"maxId": {AT_LEAST: removed_id}}
    stage.probe("registry", "GET", f"schemas/ids/{schema_id}?fetchMaxId=true", expect=last_id)
    as_text = {"schemaType": "PROTOBUF", "schema": "message Money {}"}
    stage.probe("registry", "POST", f"subjects/{money}", as_text, expect={"version": 1})
    topic = stage.make("topics", "sales", labels={"kafka:confluent.value.schema.validation": "true"})
    topic.probe("messages", {"error": {"code": "invalid"}}, body="no header")


FOREIGN_SCENES = [amqp_properties, amqp_deaths, kafka, kafka_transactions, kafka_backlog, sqs, schema_registry]
