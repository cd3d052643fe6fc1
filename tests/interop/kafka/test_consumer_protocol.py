"""Groups with `group.protocol=consumer`, whose partitions the server assigns."""

from confluent_kafka import ConsumerGroupState, ConsumerGroupType, KafkaError
from confluent_kafka.admin import NewPartitions, NewTopic
from rig import GROUP, TOPIC, next_error, numbered, result, take, texts
from server import eventually


def member(broker, topics=(TOPIC,), **settings):
    consumer = broker.consumer({"group.protocol": "consumer", "enable.auto.commit": False} | settings)
    consumer.subscribe(list(topics))
    return consumer


def shares(*members):
    """Polls them, and gives each one's partitions. No two may ever have the same one."""
    for each in members:
        each.poll(0.02)
    owned = [{(it.topic, it.partition) for it in each.assignment()} for each in members]
    assert sum(map(len, owned)) == len(set().union(*owned))
    return owned


def await_counts(members, counts):
    return eventually(lambda: sorted(map(len, owned := shares(*members))) == counts and owned)


def test_a_member_reads_commits_and_goes_on_after_a_crash(broker):
    broker.produce(numbered(range(3)))
    consumer = member(broker)
    assert texts(take(consumer, 3)) == ["0", "1", "2"]
    consumer.commit(asynchronous=False)
    group = broker.group()
    assert (group.type, group.state, len(group.members)) == (ConsumerGroupType.CONSUMER, ConsumerGroupState.STABLE, 1)
    listed = broker.admin.list_consumer_groups(types={ConsumerGroupType.CONSUMER}).result().valid
    assert [it.group_id for it in listed] == [GROUP]
    broker.crash_and_restart()
    eventually(lambda: shares(consumer) and broker.is_stable_with(1))
    broker.produce(numbered([3]))
    assert texts(take(consumer, 1)) == ["3"]


def test_partitions_move_only_as_far_as_they_must(broker):
    broker.create(6)
    first = member(broker)
    await_counts([first], [6])
    second = member(broker)
    before = await_counts([first, second], [3, 3])
    third = member(broker)
    after = await_counts([first, second, third], [2, 2, 2])
    assert after[0] < before[0] and after[1] < before[1]
    third.unsubscribe()
    result(broker.admin.create_partitions([NewPartitions(TOPIC, 8)]))
    await_counts([first, second, third], [0, 4, 4])


def test_a_pattern_takes_in_new_topics_and_ranges_keep_partitions_together(broker):
    broker.create(2)
    members = [member(broker, ["^order.*"], **{"group.remote.assignor": "range"}) for _ in range(2)]
    await_counts(members, [1, 1])
    for name in "orders.eu", "reorders":
        result(broker.admin.create_topics([NewTopic(name, 2)]))
    for owned in await_counts(members, [2, 2]):
        assert len({partition for _, partition in owned}) == 1


def test_a_static_member_gets_its_partitions_back(broker):
    broker.create(2)
    static, other = member(broker, **{"group.instance.id": "one"}), member(broker)
    before = await_counts([static, other], [1, 1])
    assert "instance" in next_error(member(broker, **{"group.instance.id": "one"})).str().lower()
    static.close()
    assert await_counts([member(broker, **{"group.instance.id": "one"}), other], [1, 1]) == before


def test_a_classic_member_cannot_join_such_a_group(broker):
    broker.create()
    await_counts([member(broker)], [1])
    classic = broker.consumer()
    classic.subscribe([TOPIC])
    assert next_error(classic).code() == KafkaError.INCONSISTENT_GROUP_PROTOCOL


def test_a_pattern_that_is_too_long_is_refused(broker):
    assert "regular expression is not valid" in next_error(member(broker, ["^" + "a" * 3000])).str()
