"""Counts each word in windows of ten seconds, exactly once: `quix_app.py ADDRESS STATE_FOLDER`."""

import sys

from quixstreams import Application

app = Application(
    broker_address=sys.argv[1],
    state_dir=sys.argv[2],
    consumer_group="counter",
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=0.2,
    consumer_extra_config={"session.timeout.ms": 2000, "heartbeat.interval.ms": 300},
)
words = app.dataframe(app.topic("words"))
counts = words.tumbling_window(duration_ms=10_000).count().current()
counts.apply(lambda window: window["value"]).to_topic(app.topic("counts"))
app.run()
