"""Each method is refused to a user who has every right but one that it needs."""

import json
import ssl
from contextlib import closing
from http.client import HTTPConnection

import pika
import pytest
from pika.credentials import ExternalCredentials
from pika.exceptions import ProbableAccessDeniedError
from rig import ACCESS_REFUSED, declare, depth, drain, publish, refusal

RIGHTS = "publish", "consume", "admin", "monitor"
METHODS = {
    "publish": ("publish", lambda channel: publish(channel, "jobs", "b")),
    "publish to an exchange": ("publish", lambda channel: publish(channel, "", "b", exchange="events")),
    "get": ("consume", lambda channel: channel.basic_get("jobs")),
    "consume": ("consume", lambda channel: channel.basic_consume("jobs", print)),
    "declare": ("admin", lambda channel: declare(channel, "new")),
    "purge": ("admin", lambda channel: channel.queue_purge("jobs")),
    "delete": ("admin", lambda channel: channel.queue_delete("jobs")),
    "declare an exchange": ("admin", lambda channel: channel.exchange_declare("new")),
    "delete an exchange": ("admin", lambda channel: channel.exchange_delete("events")),
}


def login(broker, name, rights, *flags, pattern="*"):
    return name, broker.add_user(name, *(word for right in rights for word in (f"--{right}", pattern)), *flags)


def start_with_resources(broker):
    owner = login(broker, "owner", RIGHTS)
    broker.start()
    channel = broker.channel(*owner)
    declare(channel, "jobs")
    channel.exchange_declare("events")
    channel.queue_bind("jobs", "events", "")
    publish(channel, "jobs", "a")
    return channel


@pytest.mark.parametrize("method", METHODS)
def test_a_method_needs_its_right(unstarted_broker, method):
    broker = unstarted_broker
    needed, act = METHODS[method]
    lacking = login(broker, "lacking", [right for right in RIGHTS if right != needed])
    stranger = login(broker, "stranger", RIGHTS, pattern="other*")
    entitled = login(broker, "entitled", [needed])
    owner = start_with_resources(broker)
    for user in lacking, stranger:
        assert refusal(act, broker.channel(*user)) == ACCESS_REFUSED
    assert depth(owner, "jobs") == 1
    act(broker.channel(*entitled))


def with_rights(broker, name, **patterns):
    return name, broker.add_user(name, *(word for right, it in patterns.items() for word in (f"--{right}", it)))


def test_a_consumer_binds_its_own_queue_and_the_producer_carries_on(unstarted_broker):
    broker = unstarted_broker
    producer = with_rights(broker, "producer", publish="events")
    debugger = with_rights(broker, "debugger", admin="debug", consume="*e*")
    start_with_resources(broker)
    channel = broker.channel(*debugger)
    declare(channel, "debug")
    channel.queue_bind("debug", "events", "")
    publish(broker.channel(*producer), "", "b", exchange="events")
    assert drain(channel, "debug") == ["b"]
    channel.queue_unbind("debug", "events", "")


def test_a_stranger_has_no_way_into_a_queue_or_out_of_an_exchange(unstarted_broker):
    broker = unstarted_broker
    stranger = login(broker, "stranger", RIGHTS, pattern="mine*")
    owner = start_with_resources(broker)
    mine = broker.channel(*stranger)
    declare(mine, "mine")
    mine.exchange_declare("mine.exchange", "fanout")
    for attempt in [
        lambda it: it.queue_bind("jobs", "mine.exchange"),
        lambda it: it.exchange_bind("events", "mine.exchange"),
        lambda it: it.exchange_declare("mine.other", arguments={"alternate-exchange": "events"}),
        lambda it: declare(it, "mine.dead", dead_letter_exchange="events"),
        lambda it: declare(it, "mine.dead", dead_letter_exchange="", dead_letter_routing_key="jobs"),
        lambda it: declare(it, "mine.dead", dead_letter_exchange=""),
        lambda it: publish(it, "mine", "copy", headers={"CC": ["jobs"]}),
        lambda it: it.queue_bind("mine", "events", ""),
        lambda it: it.exchange_bind("mine.exchange", "events"),
        lambda it: it.queue_unbind("jobs", "events", ""),
    ]:
        assert refusal(attempt, broker.channel(*stranger)) == ACCESS_REFUSED
    publish(owner, "", "b", exchange="events")
    assert [drain(owner, "jobs"), drain(mine, "mine")] == [["a", "b"], []]


def test_a_monitor_sees_the_depth_of_a_queue(unstarted_broker):
    watcher = login(unstarted_broker, "watcher", ["monitor"])
    start_with_resources(unstarted_broker)
    assert depth(unstarted_broker.channel(*watcher), "jobs") == 1


def test_a_monitor_creates_nothing_by_naming_a_predeclared_exchange(unstarted_broker):
    broker = unstarted_broker
    watcher = login(broker, "watcher", ["monitor"], "--namespace", "*")
    start_with_resources(broker)
    broker.channel(*watcher, vhost="new").exchange_declare("amq.topic", passive=True)
    bind = broker.channel(*watcher, vhost="new").exchange_bind
    assert refusal(bind, "amq.direct", "amq.topic") == ACCESS_REFUSED
    with closing(HTTPConnection(broker.addresses["http"])) as http:
        http.request("GET", "/v1/namespaces", headers={"Authorization": f"Bearer {watcher[1]}"})
        assert json.load(http.getresponse())["namespaces"] == [""]


def test_rights_differ_by_virtual_host(unstarted_broker):
    broker = unstarted_broker
    team = login(broker, "team", ["consume"], "--namespace", "/")
    with (broker.directory / "users.toml").open("a") as users:
        users.write('\n[[user.grant]]\nadmin = "*"\nnamespaces = "staging"\n')
    start_with_resources(broker)
    declare(broker.channel(*team, vhost="staging"), "trial")
    assert refusal(broker.channel(*team, vhost="staging").basic_get, "trial") == ACCESS_REFUSED
    assert refusal(declare, broker.channel(*team), "trial") == ACCESS_REFUSED
    assert broker.channel(*team).basic_get("jobs")[2] == b"a"
    with pytest.raises(ProbableAccessDeniedError):
        broker.connect(*team, vhost="private")


def test_a_client_logs_in_with_its_certificate(unstarted_broker):
    broker = unstarted_broker
    broker.add_user_with_certificate("worker", "--admin", "jobs")
    broker.start()
    context = ssl.create_default_context(cafile=broker.directory / "cert.pem")
    context.load_cert_chain(broker.directory / "client.pem", broker.directory / "client.key")
    channel = broker.channel(ssl_options=pika.SSLOptions(context, "127.0.0.1"), credentials=ExternalCredentials())
    declare(channel, "jobs")
    assert refusal(declare, channel, "payroll") == ACCESS_REFUSED


def test_a_permission_reaches_no_further_over_http_than_over_amqp(unstarted_broker):
    broker = unstarted_broker
    owner = login(broker, "owner", RIGHTS)
    with (broker.directory / "users.toml").open("a") as users:
        for name in "a", "b":
            users.write(f'\n[[user]]\nname = "{name}"\nsecret = "{name}"\n[[user.permission]]\nvhost = "/"\n')
            users.write("configure = '.*'\nwrite = '^own'\nread = '^(own|amq.gen)'\n")
    broker.start()
    channel = broker.channel(*owner)
    declare(channel, "jobs")
    replies = broker.channel("a", "a").queue_declare("", exclusive=True).method.queue
    for queue in "jobs", replies:
        publish(channel, queue, "secret")

    def status(user, method, path, body="{}"):
        connection = HTTPConnection(broker.addresses["http"])
        connection.request(method, f"/v1/queues/{path}", body, {"Authorization": f"Bearer {user}"})
        with closing(connection):
            return connection.getresponse().status

    assert status("b", "POST", f"{replies}/lease") == 403
    assert status("b", "PUT", replies, '{"maxAgeMs": 1}') == 403
    assert status("b", "PUT", "own", '{"deadLetter": "jobs"}') == 403
    assert status("b", "POST", "jobs/purge") == 403
    assert status("a", "POST", f"{replies}/lease") == 200
