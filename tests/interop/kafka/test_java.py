"""Kafka's own client. The checks are in tests/interop/java."""

import subprocess

import pytest
from rig import TOPIC


def java(broker, check, *settings):
    command = ["java", "-XX:TieredStopAtLevel=1", "Checks", check, f"bootstrap.servers={broker.addresses['kafka']}"]
    done = subprocess.run([*command, *settings], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("check", ["codecs", "transactions", "admin"])
def test_the_java_client(broker, check):
    java(broker, check)


def test_it_logs_in_with_scram(unstarted_broker):
    secret = unstarted_broker.add_user("shop", "--publish", "*", "--admin", "*")
    unstarted_broker.start()
    login = f'org.apache.kafka.common.security.scram.ScramLoginModule required username="shop" password="{secret}";'
    settings = "security.protocol=SASL_PLAINTEXT", "sasl.mechanism=SCRAM-SHA-512", f"sasl.jaas.config={login}"
    assert java(unstarted_broker, "burst", *settings) == "stored"


@pytest.mark.parametrize(("retention", "outcome"), [("limits", "stored"), ("acked", "RecordBatchTooLargeException")])
def test_a_batch_over_the_capacity_is_not_tried_for_ever(broker, retention, outcome):
    broker.http("PUT", f"topics/{TOPIC}", retention=retention, maxMessages=100)
    assert java(broker, "burst") == outcome


def test_a_batch_that_splitting_cannot_shrink_is_not_tried_for_ever(broker):
    broker.create(config={"max.message.bytes": "200"})
    assert java(broker, "burst") == "RecordBatchTooLargeException"
