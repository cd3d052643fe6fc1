"""The server: what is done to it, and what it may not do itself."""

import collections
import math
import signal
import time

from ledger import Broken
from server import PATIENCE_SECS, Server

EXCUSE_SECS = 5


class Victim(Server):
    def __init__(self, directory):
        super().__init__(directory, "sqs", "amqp", "kafka")
        # Small, so that caches fill early, and checkpoints and the deletion of segments come often.
        self.flags = {"memory": "64MiB", "journal-size": "2MiB", "kafka-auto-create": "false"}
        self.counts, self.excused_until, self.log_position = collections.Counter(), 0, 0

    @property
    def nodes(self):
        return [self]

    def excused(self):
        return time.monotonic() < self.excused_until

    def pause(self, secs):
        self.excused_until = time.monotonic() + secs + EXCUSE_SECS
        self.process.send_signal(signal.SIGSTOP)
        time.sleep(secs)
        self.process.send_signal(signal.SIGCONT)
        self.counts["SIGSTOP"] += 1

    def crash(self):
        self.check()
        self.excused_until = math.inf
        self.kill()
        self.read_log()
        self.log_position = 0
        self.start()
        self.excused_until = time.monotonic() + EXCUSE_SECS
        self.counts["kill -9"] += 1

    def stop(self):
        self.process.terminate()
        code = self.process.wait(PATIENCE_SECS)
        self.read_log()
        if code:
            raise Broken(f"the server answered SIGTERM with exit code {code}")

    def read_log(self):
        with (self.directory / "server.log").open("rb") as log:
            log.seek(self.log_position)
            text = log.read()
        text = text[: text.rfind(b"\n") + 1]
        self.log_position += len(text)
        if b" ERROR " in text or b"panicked" in text:
            raise Broken(f"the server logged:\n{text[-4000:].decode(errors='replace')}")
        for line in text.splitlines():
            if b" WARN " in line:
                self.counts["warnings"] += 1
                if self.counts["warnings"] <= 20:
                    print(line.decode(), flush=True)

    def check(self):
        code = self.process.poll()
        self.read_log()
        if code is not None:
            raise Broken(f"the server exited by itself, with code {code}")
