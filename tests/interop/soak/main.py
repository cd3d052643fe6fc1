"""Soaks a server or a cluster, and fails on a lost or damaged message, a hang, a fault or a level that climbs."""

import argparse
import atexit
import collections
import os
import random
import resource
import sys
import time
from pathlib import Path

from crew import Crew
from ledger import DEAD, Broken, Ledger
from levels import MIB, Levels, measure
from three_nodes import ThreeNodes
from via_amqp import Amqp
from via_http import Http
from via_kafka import Kafka
from via_native import Native
from via_sqs import Sqs
from victim import Victim

# Shares of the run. Kills come before and after the calm, since a restart would hide a leak.
OPENING, CALM, CLOSING = 0.2, 0.7, 0.1
KILL_GAP_SECS = 30
PAUSE_GAP_SECS = 60
LONGEST_PAUSE_SECS = 8  # longer than a lease, and than a Kafka session
OVERDUE_SECS = 90
DRAIN_SECS = 20


class Soak:
    def __init__(self, server, secs, sabotage):
        self.server, self.secs, self.sabotage, self.started = server, secs, sabotage, time.monotonic()
        self.ledger, self.levels = Ledger(), Levels(secs * CALM)
        self.crew = Crew(self.ledger, server.excused)
        self.fronts = [front(server.addresses, self.ledger) for front in (Native, Http, Sqs, Amqp, Kafka)]
        self.native, self.http = self.fronts[:2]
        self.next_report = self.started + 60

    def run(self):
        self.http.set_scene()
        for front in self.fronts:
            self.crew.employ(front)
        self.crew.start(DEAD, "consume", self.http.consume_dead_letters)
        self.watch_until(self.crew.all_under_way)
        if self.sabotage == "withhold":
            self.ledger.send("nowhere", "http", lambda destination, bodies: None)

        self.storm(self.secs * OPENING, at_least=1)
        self.calm(self.secs * CALM)
        self.storm(self.secs * CLOSING, at_least=0)

        self.watch_until(lambda: self.crew.end("publish") & self.crew.end("churn"))
        deadline = time.monotonic() + DRAIN_SECS
        self.watch_until(lambda: not self.ledger.owed or time.monotonic() > deadline)
        self.ledger.check(0)
        self.levels.check()
        self.watch_until(lambda: self.crew.end("consume"))
        self.server.stop()

    def storm(self, secs, at_least):
        kills = [self.server.crash] * max(at_least, round(secs / KILL_GAP_SECS))
        self.play(secs, kills + [self.pause] * round(secs / PAUSE_GAP_SECS))

    def calm(self, secs):
        if self.sabotage == "leak":
            self.crew.start("hoard", "churn", lambda: self.http.hoard_connections(secs))
        pauses = [self.pause] * max(1, round(secs / PAUSE_GAP_SECS))
        self.play(secs, pauses, lambda elapsed_secs: self.levels.sample(self.server, elapsed_secs))

    def pause(self):
        self.server.pause(random.uniform(0.2, 1) * min(LONGEST_PAUSE_SECS, self.secs / 5))

    def play(self, secs, faults, on_tick=lambda _: None):
        """Lets `secs` pass, with each of `faults` at a random moment."""
        start = time.monotonic()
        random.shuffle(faults)
        moments = sorted(random.uniform(0, secs) for _ in faults)
        while (elapsed_secs := time.monotonic() - start) < secs or moments:
            self.tick()
            on_tick(elapsed_secs)
            if moments and moments[0] <= elapsed_secs:
                del moments[0]
                faults.pop()()

    def watch_until(self, condition):
        while not condition():
            self.tick()

    def tick(self):
        time.sleep(0.1)
        self.server.check()
        self.crew.check()
        self.ledger.check(OVERDUE_SECS)
        if time.monotonic() > self.next_report:
            self.next_report += 60
            levels = "{:.1f} MiB of memory, {:.0f} descriptors, {:.1f} MiB of disk".format(*measure(self.server))
            print(f"{time.strftime('%T')} {self.ledger.confirmed.total():,} confirmed; {levels}", flush=True)

    def summary(self):
        ledger, secs = self.ledger, time.monotonic() - self.started
        churned = collections.Counter({front.name: self.crew.done[front.name, "churn"] for front in self.fronts})
        own_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        yield "ran", f"{secs:.0f} s on {sum(os.times()[:4]) / secs:.2f} cores in all; the soak took {own_mib:.0f} MiB"
        yield "confirmed", f"{ledger.confirmed.total():,} in {ledger.confirmed_bytes / MIB:,.0f} MiB"
        yield "in by", listed(ledger.confirmed)
        yield "out by", listed(ledger.settled)
        yield "besides", f"{len(ledger.owed)} owed, {ledger.unconfirmed:,} unconfirmed, {ledger.repeats:,} repeats"
        yield "consumer faults", listed(sum((front.failed for front in self.fronts), collections.Counter()))
        yield "made and deleted", listed(churned)
        yield "server", listed(self.server.counts)
        yield "client errors", listed(self.crew.errors)
        yield "levels", f"the mean of each quarter of {self.levels.secs:.0f} s with no kill"
        yield from self.levels.summary()


def listed(counts):
    return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items())) or "none"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="an empty one, which the suite gives")
    parser.add_argument("--minutes", type=float, default=0.08, help="1 to judge descriptors, 15 for memory and disk")
    parser.add_argument("--sabotage", choices=["withhold", "leak"], help="lose a batch or hoard sockets: it must fail")
    parser.add_argument("--nodes", type=int, choices=[1, 3], default=1)
    options = parser.parse_args()

    server = (Victim if options.nodes == 1 else ThreeNodes)(options.directory)
    atexit.register(server.kill)
    server.start()
    soak = Soak(server, options.minutes * 60, options.sabotage)
    try:
        soak.run()
    except Broken as broken:
        sys.exit(f"error: {broken}")
    finally:
        for job in soak.crew.ending:
            soak.crew.end(job)
        server.kill()
        soak.native.kill_children()
        for name, text in soak.summary():
            print(f"{name:18}{text}", flush=True)


if __name__ == "__main__":
    main()
