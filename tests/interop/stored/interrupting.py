"""Kills a server at each step of its first start on a data directory, which is when it upgrades the directory.

strace delivers SIGKILL as the server enters a chosen system call on a chosen file, so the steps do not depend on
timing. The server runs on epoll, because strace cannot see what io_uring does. Both back ends take the same steps.
"""

import os
import re
import shutil
import signal
import subprocess

from server import PATIENCE_SECS

CALLS = "fallocate,pwrite64,fdatasync,rename,unlink"
COMMIT = "rename", "catalog.new"
# A start does this after it has deleted the files that it replaced.
LAST_STEP = "fallocate", "reserve"


def kill_at_every_step(data_dir):
    """Each start runs on what the previous one left, and gets one step further. Returns the number of kills."""
    steps = steps_of_a_start(data_dir)
    assert COMMIT in steps, f"the step that commits the upgrade is not among {steps}"
    for call, name in steps:
        with start_traced(data_dir, f"--trace-path={data_dir / name}", f"--inject={call}:signal=KILL") as strace:
            assert not listens(strace), f"the server has started without {call} on {name}"
            assert strace.wait(PATIENCE_SECS) == -signal.SIGKILL, f"the server has failed before {call} on {name}"
    return len(steps)


def steps_of_a_start(data_dir):
    """Traces a start on a copy of the directory. A step is a system call and the name of a file."""
    copy = shutil.copytree(data_dir, data_dir.with_name("traced"))
    with start_traced(copy, "--decode-fds=path") as strace:
        assert listens(strace), "the server has failed"
    shutil.rmtree(copy)
    calls = re.findall(rf'(\w+)\((?:\d+<|"){re.escape(str(copy))}/([^>"]+)', copy.with_name("trace").read_text())
    steps = list(dict.fromkeys(calls))
    return steps[: steps.index(LAST_STEP) + 1]


def start_traced(data_dir, *options):
    strace = "strace", "--follow-forks", f"--output={data_dir.with_name('trace')}", f"--trace={CALLS}", *options
    serve = "serve", f"--data-dir={data_dir}", "--io=epoll", "--http=127.0.0.1:0", "--native=127.0.0.1:0"
    command = *strace, os.environ["TOLVA"], *serve
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)


def listens(strace):
    """Waits until the server has ended or is listening. A server that is listening is then stopped."""
    if not any("listening on" in line for line in strace.stderr):
        return False
    os.killpg(strace.pid, signal.SIGTERM)
    strace.communicate(timeout=PATIENCE_SECS)
    return True
