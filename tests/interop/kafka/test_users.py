"""Logins, rights and TLS."""

import subprocess
from hashlib import sha256

import pytest
from clients import librdkafka_settings
from confluent_kafka import Consumer, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewPartitions, NewTopic
from rig import TOPIC, next_error, numbered, refusal, result, send, take, texts, values
from server import eventually

RIGHTS = {
    "owner": ["--publish", "*", "--consume", "*", "--admin", "*"],
    "sender": ["--publish", f"{TOPIC}*"],
    "worker": ["--consume", TOPIC],
    "watcher": ["--monitor", TOPIC],
}


@pytest.fixture
def logins(unstarted_broker):
    plain = {"protocol": "SASL_PLAINTEXT", "mechanism": "PLAIN"}
    return {user: plain | {"user": user, "secret": unstarted_broker.add_user(user, *RIGHTS[user])} for user in RIGHTS}


@pytest.fixture
def broker(unstarted_broker, logins):
    unstarted_broker.start()
    return unstarted_broker


def admin(broker, login):
    return AdminClient(librdkafka_settings(broker.options(**login)))


def test_a_user_produces_and_consumes_over_tls(unstarted_broker, logins, client):
    broker = unstarted_broker
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    command += " -subj /CN=tolva -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run(command.split(), cwd=broker.directory, check=True, capture_output=True)
    broker.flags |= {"tls-cert": "cert.pem", "tls-key": "key.pem"}
    broker.start()

    tls = {"protocol": "SASL_SSL", "ca_file": str(broker.directory / "cert.pem")}
    sent = numbered(range(3), "secret" * 10_000)
    broker.produce(sent, client, **logins["owner"] | tls)
    assert values(broker.member(client, **logins["worker"] | tls).take(len(sent))) == values(sent)


def test_a_wrong_secret_is_refused(broker, logins, client, caplog):
    login = logins["owner"] | {"secret": logins["sender"]["secret"]}
    with pytest.raises(Exception, match="(?i)authentication|bootstrap") as caught:
        broker.produce(numbered([1]), client, bootstrap_ms=2000, **login)
    # kafka-python and aiokafka give the reason only in their logs.
    assert "name or secret is wrong" in f"{caught.value} {caplog.text}"


def test_a_client_that_does_not_log_in_is_told_nothing(broker):
    assert refusal(broker.admin.list_topics, timeout=1).code() in (KafkaError._TRANSPORT, KafkaError._TIMED_OUT)


def test_a_user_may_do_only_what_its_rights_allow(broker, logins):
    denied = KafkaError.TOPIC_AUTHORIZATION_FAILED
    owner, sender, worker, watcher = logins.values()
    for topic in (TOPIC, "payroll"):
        broker.produce(numbered([0]), topic=topic, **owner)
    broker.produce(numbered([1]), idempotent=True, **sender)
    for login in (worker, watcher):
        assert refusal(broker.produce, numbered([2]), **login).code() == denied
    assert refusal(broker.produce, numbered([2]), topic="payroll", **sender).code() == denied
    for login in (sender, watcher):
        assert next_error(broker.reader(**login)).code() == denied

    consumer = broker.consumer(**worker)
    consumer.subscribe([TOPIC])
    assert texts(take(consumer, 2)) == ["0", "1"]
    assert [(it.offset, it.error) for it in consumer.commit(asynchronous=False)] == [(2, None)]

    for login in (sender, worker, watcher):
        user = admin(broker, login)
        assert refusal(result, user.create_partitions([NewPartitions(TOPIC, 9)])).code() == denied
        assert refusal(result, user.delete_records([TopicPartition(TOPIC, 0, 1)])).code() == denied
        change = ConfigResource("topic", TOPIC, {"retention.ms": "1"})
        assert refusal(result, user.alter_configs([change])).code() == denied
        assert user.list_topics(f"{TOPIC}-new").topics[f"{TOPIC}-new"].error
        assert refusal(result, user.create_topics([NewTopic(f"{TOPIC}-new", 1)])).code() == denied
        assert refusal(result, user.delete_topics([TOPIC])).code() == denied
        assert list(user.list_topics().topics) == [TOPIC]


@pytest.mark.parametrize("topic", ["payroll", TOPIC])
def test_no_user_can_lock_another_out_of_a_group_id(broker, logins, topic):
    owner, _, worker, _ = logins.values()
    for name in (TOPIC, "payroll"):
        broker.produce(numbered([0]), topic=name, **owner)
    # With the same topic, it is the assignor that keeps the two apart.
    settings = {"partition.assignment.strategy": "cooperative-sticky", "enable.auto.commit": False}
    first = broker.consumer(settings, **owner)
    first.subscribe([topic])
    take(first, 1)

    second = broker.consumer(**worker)
    second.subscribe([TOPIC])
    assert texts(take(second, 1)) == ["0"]
    assert [it.error for it in second.commit(asynchronous=False)] == [None]


def test_users_that_read_the_same_topics_share_a_group(broker, logins):
    owner, _, worker, _ = logins.values()
    operator = admin(broker, owner)
    result(operator.create_topics([NewTopic(TOPIC, 2)]))
    consumers = [broker.consumer(**login) for login in (owner, worker)]
    for consumer in consumers:
        consumer.subscribe([TOPIC])
    eventually(lambda: [consumer.poll(0.01) or len(consumer.assignment()) for consumer in consumers] == [1, 1])


def test_a_client_logs_in_with_its_certificate(unstarted_broker):
    broker = unstarted_broker
    broker.add_user_with_certificate("worker", "--admin", TOPIC)
    broker.start()
    settings = librdkafka_settings(broker.options(protocol="SSL", ca_file=str(broker.directory / "cert.pem")))
    files = {"ssl.certificate.location": "client.pem", "ssl.key.location": "client.key"}
    user = AdminClient(settings | {name: str(broker.directory / file) for name, file in files.items()})
    result(user.create_topics([NewTopic(TOPIC, 1)]))
    denied = refusal(result, user.create_topics([NewTopic("payroll", 1)]))
    assert denied.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_a_user_logs_in_with_scram(broker, logins, client, mechanism):
    broker.produce(numbered([1]), client, **logins["owner"] | {"mechanism": mechanism})
    assert texts(take(broker.reader(**logins["worker"]), 1)) == ["1"]


def test_scram_takes_only_the_current_secret(unstarted_broker, logins):
    broker = unstarted_broker
    plain = logins["owner"] | {"user": "a=b,c", "secret": broker.add_user("a=b,c", "--plain", *RIGHTS["owner"])}
    # The secret's hash is replaced by hand, and the old SCRAM keys are left in the file.
    users, old = broker.directory / "users.toml", logins["sender"]["secret"]
    users.write_text(users.read_text().replace(sha256(old.encode()).hexdigest(), sha256(b"new").hexdigest()))
    broker.start()
    scram = {"mechanism": "SCRAM-SHA-256"}
    broker.produce(numbered([1]), **plain | scram)
    for login in logins["sender"], logins["owner"] | {"secret": old}, logins["owner"] | {"user": "nobody"}:
        assert "secret is wrong" in refusal(broker.produce, numbered([1]), **login | scram).str()


def test_no_user_can_fence_off_the_producer_of_another(broker, logins):
    owner, sender = (broker.producer({"transactional.id": "t"}, **logins[it]) for it in ("owner", "sender"))
    owner.init_transactions()
    owner.begin_transaction()
    send(owner, "a")
    sender.init_transactions()
    owner.commit_transaction()
    assert texts(take(broker.reader(**logins["worker"]), 1)) == ["a"]


def test_a_member_with_no_topics_yet_is_hidden_from_other_users(broker, logins):
    settings = librdkafka_settings(broker.options(**logins["owner"]))
    waiting = Consumer(settings | {"group.id": "private", "group.protocol": "consumer"})
    waiting.subscribe(["^private.*"])
    owner, worker = admin(broker, logins["owner"]), admin(broker, logins["worker"])

    def groups_of(client):
        waiting.poll(0.02)
        return [it.group_id for it in client.list_consumer_groups().result().valid]

    eventually(lambda: groups_of(owner) == ["private"])
    assert groups_of(worker) == []
    waiting.close()
