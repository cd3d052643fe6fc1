"""Counts each word in a table: `faust_app.py ADDRESS STATE_FOLDER`."""

import sys

import faust

app = faust.App(
    "counter",
    broker=f"kafka://{sys.argv[1]}",
    datadir=sys.argv[2],
    topic_partitions=1,
    web_enabled=False,
    broker_commit_interval=0.2,
    broker_session_timeout=3,
    broker_heartbeat_interval=0.3,
    stream_recovery_delay=0.2,
)
table = app.Table("totals", default=int)
counts = app.topic("counts", key_type=bytes, value_serializer="json")


@app.agent(app.topic("words", key_type=bytes, value_serializer="json"))
async def count(stream):
    async for word, _ in stream.items():  # noqa: PERF102, since a stream is no dict and has no keys()
        table[word.decode()] += 1
        await counts.send(key=word, value=table[word.decode()])


sys.argv[1:] = ["worker"]
app.main()
