"""Logins, rights, virtual hosts, TLS, heartbeats and backpressure."""

import ssl
import subprocess
from contextlib import suppress

import amqp
import pika
import pytest
from pika.exceptions import AMQPConnectionError, ProbableAccessDeniedError, ProbableAuthenticationError
from rig import ACCESS_REFUSED, Consumer, bodies, declare, depth, drain, exists, listen_until, publish, refusal
from server import eventually

EVERYTHING = ["--publish", "*", "--consume", "*", "--admin", "*"]
RIGHTS = {
    "owner": EVERYTHING,
    "sender": ["--publish", "jobs"],
    "worker": ["--consume", "jobs"],
    "tenant": [*EVERYTHING, "--namespace", "shop"],
}


class TestWithUsers:
    @pytest.fixture
    def logins(self, unstarted_broker):
        return {name: (name, unstarted_broker.add_user(name, *rights)) for name, rights in RIGHTS.items()}

    @pytest.fixture
    def broker(self, unstarted_broker, logins):
        unstarted_broker.start()
        return unstarted_broker

    @pytest.mark.parametrize("mechanism", ["PLAIN", "AMQPLAIN"])
    def test_only_a_known_user_with_its_own_secret_passes(self, broker, logins, mechanism):
        def log_in(user, secret):
            with amqp.Connection(broker.addresses["amqp"], user, secret, login_method=mechanism) as connection:
                connection.channel()

        _, secret = logins["owner"]
        log_in("owner", secret)
        for user in ("sender", "stranger"):
            with pytest.raises(amqp.AccessRefused):
                log_in(user, secret)

    def test_pika_can_tell_a_wrong_secret_from_a_wrong_virtual_host(self, broker, logins):
        broker.connect(*logins["tenant"], vhost="shop")
        with pytest.raises(ProbableAuthenticationError, match="403.*ACCESS_REFUSED"):
            broker.connect("tenant", "wrong", vhost="shop")
        with pytest.raises(ProbableAccessDeniedError, match="530.*NOT_ALLOWED"):
            broker.connect(*logins["tenant"])

    def test_a_user_may_do_only_what_its_rights_allow(self, broker, logins):
        owner, sender, worker = (lambda it=it: broker.channel(*logins[it]) for it in ("owner", "sender", "worker"))
        declare(owner(), "jobs")
        declare(owner(), "payroll")
        publish(sender(), "jobs", "allowed")
        assert refusal(publish, worker(), "jobs", "refused") == ACCESS_REFUSED
        assert refusal(Consumer, sender(), "jobs") == ACCESS_REFUSED
        assert refusal(worker().basic_get, "payroll") == ACCESS_REFUSED
        for user in (sender, worker):
            assert refusal(declare, user(), "more") == ACCESS_REFUSED
            assert refusal(user().exchange_declare, "more") == ACCESS_REFUSED
            assert refusal(user().queue_delete, "jobs") == ACCESS_REFUSED
        assert drain(worker(), "jobs") == ["allowed"]


def test_virtual_hosts_share_nothing(broker, channel, jobs):
    shop = broker.channel(vhost="shop")
    assert not exists(shop.connection, jobs)
    declare(shop, jobs, max_length=5)
    for own, text in ((channel, "default"), (shop, "shop")):
        own.queue_bind(jobs, "amq.fanout")
        publish(own, "", text, exchange="amq.fanout")
    assert (drain(channel, jobs), drain(shop, jobs)) == (["default"], ["shop"])


def test_amqps_is_all_that_a_server_with_a_certificate_speaks(unstarted_broker):
    broker = unstarted_broker
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    command += " -subj /CN=localhost -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE"
    subprocess.run(command.split(), cwd=broker.directory, check=True, capture_output=True)
    broker.flags |= {"tls-cert": "cert.pem", "tls-key": "key.pem"}
    broker.start()

    trust = ssl.create_default_context(cafile=broker.directory / "cert.pem")
    channel = broker.channel(ssl_options=pika.SSLOptions(trust, "localhost"))
    declare(channel, "jobs")
    publish(channel, "jobs", "secret" * 50_000)
    assert drain(channel, "jobs") == ["secret" * 50_000]
    with pytest.raises(AMQPConnectionError):
        broker.connect()


def test_heartbeats_keep_an_idle_client_and_their_lack_ends_a_silent_one(broker, channel, jobs):
    publish(channel, jobs, "held")
    with amqp.Connection(broker.addresses["amqp"], heartbeat=1) as idle:
        frames_before = idle.bytes_recv  # Which counts frames.
        # pika sends nothing unless it is called.
        assert broker.channel(heartbeat=1).basic_get(jobs)[2] == b"held"

        def is_back():
            idle.send_heartbeat()
            with suppress(TimeoutError):
                idle.drain_events(timeout=0.1)
            return depth(channel, jobs) == 1

        eventually(is_back)
        assert idle.bytes_recv > frames_before
        idle.channel()


def test_a_publisher_is_blocked_while_its_queue_is_full(broker, channel):
    broker.http("PUT", "queues/narrow", maxMessages=2, overflow="block")
    publisher, notices = broker.connect(), []
    publisher.add_on_connection_blocked_callback(lambda *_: notices.append("blocked"))
    publisher.add_on_connection_unblocked_callback(lambda *_: notices.append("unblocked"))
    publish(publisher.channel(), "narrow", *"abcde")
    assert listen_until(publisher, lambda: notices) == ["blocked"]
    eventually(lambda: depth(channel, "narrow") == 2)

    assert bodies(Consumer(channel, "narrow", auto_ack=True).take(5)) == list("abcde")
    listen_until(publisher, lambda: notices[-1] == "unblocked")


def test_the_server_gives_the_rabbitmq_version_that_it_is_compatible_with(broker):
    with amqp.Connection(broker.addresses["amqp"]) as connection:
        properties = connection.server_properties
    assert properties["product"] == "Tolva"
    assert tuple(map(int, properties["version"].split("."))) >= (3, 10, 0)


def test_a_connection_goes_on_after_updating_its_secret(channel):
    channel.connection.update_secret("renewed", "the token is about to expire")
    declare(channel, "jobs")
    assert depth(channel, "jobs") == 0
