"""Has the primary killed, stopped and cut off, and checks that no client loses a confirmed message."""

import argparse
import itertools
import os
import signal
from pathlib import Path

import exactly_once
import kafka_replicas
from clients import Boto3, Celery, Kafka, Pika, Rust
from nodes import HOSTS, Nodes
from server import eventually


def wait_until_all_go_on(clients):
    for client in clients:
        newest = max(client.confirmed, default=-1)
        try:
            eventually(lambda client=client, newest=newest: client.newest_that_went_through() > newest)
        except AssertionError as error:
            error.add_note(f"{type(client).__name__} was at {newest}, and has {max(client.confirmed)} confirmed")
            raise


def run(nodes, failovers):
    kafka_replicas.check(nodes)
    exactly_once.check(nodes, failovers)
    clients = [Pika(), Celery(), Boto3(), Kafka(), Rust()]
    wait_until_all_go_on(clients)
    for stop_signal in itertools.islice(itertools.cycle([signal.SIGKILL, signal.SIGTERM]), failovers):
        primary = nodes.wait_until_whole()
        nodes.stop(primary, stop_signal)
        wait_until_all_go_on(clients)
        nodes.start(primary)

    primary = nodes.wait_until_whole()
    nodes.isolate(primary)
    nodes.wait_for_primary([host for host in HOSTS if host != primary])
    wait_until_all_go_on(clients)
    nodes.heal()
    nodes.wait_until_whole()

    for client in clients:
        client.stop_publishing()
        eventually(lambda client=client: client.confirmed <= client.received)
        print(f"{type(client).__name__}: all {len(client.confirmed)} confirmed messages were received", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--failovers", type=int, default=2)
    options = parser.parse_args()
    os.chdir(options.directory)
    try:
        run(Nodes(options.directory), options.failovers)
    except BaseException:
        for log in options.directory.glob("*.log"):
            print(f"The end of {log.name}:\n{log.read_text()[-2000:]}")
        raise


main()
# The clients' threads are still at work.
os._exit(0)
