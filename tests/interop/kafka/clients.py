"""Five clients behind one interface. Each keeps its defaults, but for the options that a test names.

`produce(options, records)` returns once all are confirmed, or raises. `member(options)` is the command of a process that
consumes in a group, prints each record as a line of JSON, and leaves the group on SIGTERM. For the clients that are
written in Python, that process is this file.
"""

import asyncio
import json
import signal
import ssl
import subprocess
import sys
import threading
from collections import namedtuple
from contextlib import closing
from pathlib import Path

Record = namedtuple("Record", "key value headers timestamp", defaults=[(), None])

# An option's name in librdkafka, and in kafka-python and aiokafka. The others are `topic`, `ca_file` and
# `bootstrap_ms`, which is how long kafka-python tries to log in.
NAMES = {
    "address": ("bootstrap.servers", "bootstrap_servers"),
    "acks": ("acks", "acks"),
    "codec": ("compression.type", "compression_type"),
    "idempotent": ("enable.idempotence", "enable_idempotence"),
    "group": ("group.id", "group_id"),
    "start": ("auto.offset.reset", "auto_offset_reset"),
    "session_ms": ("session.timeout.ms", "session_timeout_ms"),
    "heartbeat_ms": ("heartbeat.interval.ms", "heartbeat_interval_ms"),
    "protocol": ("security.protocol", "security_protocol"),
    "mechanism": ("sasl.mechanism", "sasl_mechanism"),
    "user": ("sasl.username", "sasl_plain_username"),
    "secret": ("sasl.password", "sasl_plain_password"),
}


def librdkafka_settings(options):
    settings = {NAMES[name][0]: value for name, value in options.items() if name in NAMES}
    return settings | ({"ssl.ca.location": options["ca_file"]} if "ca_file" in options else {})


def python_settings(options):
    settings = {NAMES[name][1]: value for name, value in options.items() if name in NAMES}
    if "ca_file" in options:
        settings["ssl_context"] = ssl.create_default_context(cafile=options["ca_file"])
    return settings


def encoded(record):
    key, value = (text if text is None else text.encode() for text in (record.key, record.value))
    return {"key": key, "value": value, "headers": [(name, text.encode()) for name, text in record.headers]}


def show(*fields):
    print(json.dumps(Record(*fields)._asdict(), default=bytes.decode), flush=True)


def run(command, lines):
    text = "".join(f"{line}\n" for line in lines)
    done = subprocess.run(command, input=text, text=True, capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)


class Client:
    codecs = ("gzip", "snappy", "lz4", "zstd")
    sets_timestamps = True

    def member(self, options):
        return [sys.executable, __file__, self.name, json.dumps(options)]

    def parse(self, line):
        record = Record(**json.loads(line))
        return record._replace(headers=tuple(map(tuple, record.headers or ())))


# Each client is imported where it is used, so that a member's process loads only its own.
class Confluent(Client):
    name = "confluent"

    def produce(self, options, records):
        from confluent_kafka import KafkaError, KafkaException, Producer

        def check_login(error):
            if error.code() == KafkaError._AUTHENTICATION:
                raise KafkaException(error)

        producer, errors = Producer(librdkafka_settings(options), error_cb=check_login), []
        for record in records:
            fields = encoded(record) | {"timestamp": record.timestamp or 0}
            producer.produce(options["topic"], **fields, on_delivery=lambda error, _: errors.append(error))
        while len(errors) < len(records):
            producer.poll(0.05)
        for error in filter(None, errors):
            raise KafkaException(error)

    def consume(self, options, stopping):
        from confluent_kafka import Consumer

        with closing(Consumer(librdkafka_settings(options))) as consumer:
            consumer.subscribe([options["topic"]])
            while not stopping.is_set():
                if (it := consumer.poll(0.1)) is None:
                    continue
                if it.error():
                    print(it.error(), file=sys.stderr)
                else:
                    show(it.key(), it.value(), it.headers(), it.timestamp()[1])


class KafkaPython(Client):
    name = "kafka-python"

    def produce(self, options, records):
        from kafka import KafkaProducer

        patience = {"bootstrap_timeout_ms": options["bootstrap_ms"]} if "bootstrap_ms" in options else {}
        with closing(KafkaProducer(**python_settings(options), **patience)) as producer:
            for sent in [producer.send(options["topic"], **encoded(it), timestamp_ms=it.timestamp) for it in records]:
                sent.get()

    def consume(self, options, stopping):
        from kafka import KafkaConsumer
        from kafka.errors import KafkaConnectionError

        with closing(KafkaConsumer(options["topic"], **python_settings(options))) as consumer:
            while not stopping.is_set():
                try:
                    batches = consumer.poll(100).values()
                except KafkaConnectionError:
                    # It gives up on a search for the coordinator that finds the server down.
                    continue
                for batch in batches:
                    for it in batch:
                        show(it.key, it.value, it.headers, it.timestamp)


class Aiokafka(Client):
    name = "aiokafka"

    def produce(self, options, records):
        from aiokafka import AIOKafkaProducer

        async def main():
            async with AIOKafkaProducer(**python_settings(options)) as producer:
                sent = [
                    await producer.send(options["topic"], **encoded(it), timestamp_ms=it.timestamp) for it in records
                ]
                await asyncio.gather(*sent)

        asyncio.run(main())

    def consume(self, options, stopping):
        from aiokafka import AIOKafkaConsumer

        async def main():
            async with AIOKafkaConsumer(options["topic"], **python_settings(options)) as consumer:
                while not stopping.is_set():
                    for batch in (await consumer.getmany(timeout_ms=100)).values():
                        for it in batch:
                            show(it.key, it.value, it.headers, it.timestamp)

        asyncio.run(main())


class Kafkajs(Client):
    name = "kafkajs"
    codecs = ("gzip",)

    def command(self, role, options):
        return ["node", Path(__file__).with_name("kafkajs.js"), role, json.dumps(options)]

    def produce(self, options, records):
        run(self.command("produce", options), [json.dumps([record._asdict() for record in records])])

    def member(self, options):
        return self.command("consume", options)


class Kcat(Client):
    name = "kcat"
    sets_timestamps = False

    def command(self, options, *arguments):
        settings = [f"-X{name}={value}" for name, value in librdkafka_settings(options).items()]
        # Without -E it exits when the server goes away. With it, it would try a wrong secret for ever.
        return ["kcat", *settings, *([] if "secret" in options else ["-E"]), *arguments]

    def produce(self, options, records):
        (headers,) = {record.headers for record in records}
        command = self.command(options, "-P", "-Z", "-K|", "-t", options["topic"], *(f"-H{n}={v}" for n, v in headers))
        run(command, [f"{record.key or ''}|{record.value or ''}" for record in records])

    def member(self, options):
        return self.command(options, "-u", "-J", "-G", options["group"], options["topic"])

    def parse(self, line):
        it = json.loads(line)
        headers = it.get("headers", [])
        return Record(it["key"], it["payload"], tuple(zip(headers[::2], headers[1::2])), it["ts"])


CLIENTS = {client.name: client for client in (Confluent(), KafkaPython(), Aiokafka(), Kafkajs(), Kcat())}

if __name__ == "__main__":
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    CLIENTS[sys.argv[1]].consume(json.loads(sys.argv[2]), stopping)
