"""Runs one job through a queue with the generated Python client."""

import os

from tolva_client import AuthenticatedClient, models
from tolva_client.api.queues import (
    ack_queue_messages,
    create_queue,
    delete_queue,
    get_queue,
    lease_from_queue,
    list_queues,
    patch_queue,
    publish_to_queue,
)

QUEUE = "python-jobs"
client = AuthenticatedClient(base_url=os.environ["URL"], token=os.environ["SECRET"])


def read_queue() -> models.QueueConfigAndStats:
    queue = get_queue.sync(QUEUE, client=client)
    assert isinstance(queue, models.QueueConfigAndStats), queue
    return queue


settings = models.QueueConfig(
    max_attempts=3, backoff=models.Backoff(steps_ms=[1000]), start=models.NamedPosition.LATEST
)
created = create_queue.sync(QUEUE, client=client, body=settings)
assert isinstance(created, models.QueueConfigAndStats), created

# The client must send only the setting that it is given, or the others would be reset to their defaults.
patch_queue.sync(QUEUE, client=client, body=models.QueueConfigPatch(lease_ms=60_000))
queue = read_queue()
assert (queue.lease_ms, queue.max_attempts, queue.backoff.steps_ms) == (60_000, 3, [1000]), queue
assert queue.start == models.NamedPosition.LATEST, queue

listed = list_queues.sync(client=client, search=QUEUE, sort=models.TopicSort.DEPTH)
assert isinstance(listed, models.QueueList), listed
assert [queue.name for queue in listed.queues] == [QUEUE], listed

message = models.PublishOne(body="resize photo 12", headers=models.Headers.from_dict({"trace": "a41f"}))
published = publish_to_queue.sync(QUEUE, client=client, body=message)
assert isinstance(published, models.Published), published
assert read_queue().stats.lag == 1

leased = lease_from_queue.sync(QUEUE, client=client, body=models.LeaseRequest(wait_ms=5000))
assert isinstance(leased, models.Leased), leased
[job] = leased.messages
assert (job.id, job.body, job.headers["trace"]) == (published.id, "resize photo 12", "a41f"), job
assert isinstance(job.receipt, str), job

acked = ack_queue_messages.sync(QUEUE, client=client, body=models.AckRequest(receipts=[job.receipt]))
assert isinstance(acked, models.Settled), acked
assert [result.status for result in acked.results] == [models.SettleStatus.OK], acked
stats = read_queue().stats
assert (stats.lag, stats.acked) == (0, 1), stats

batch = models.PublishBatch(messages=[models.NewMessage(body="one"), models.NewMessage(body={"number": 2})])
stored = publish_to_queue.sync(QUEUE, client=client, body=batch)
assert isinstance(stored, models.PublishedBatch), stored
assert [type(result) for result in stored.results] == [models.Published] * 2, stored

assert isinstance(delete_queue.sync(QUEUE, client=client), models.Deleted)
missing = get_queue.sync_detailed(QUEUE, client=client)
assert isinstance(missing.parsed, models.ErrorReply), missing
assert (missing.status_code.value, missing.parsed.error.code) == (404, "notFound"), missing

print("Python: the job was published, leased and acked.")
