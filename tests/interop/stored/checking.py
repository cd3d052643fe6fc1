"""Opens a fixture's data directory and its backup, and compares what each serves with what was stored."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from comparing import after_restore, as_counted_now, differences, is_of_open_transaction
from fixture import BACKUP, DATA, unpack
from fronts import PROTOCOLS, Fronts, tolva
from server import PATIENCE_SECS, Server

RESTORED = "restored"


def check(folder, scratch):
    """Prints what is amiss, and returns whether all is well."""
    is_whole = True
    with tempfile.TemporaryDirectory(dir=scratch) as directory:
        directory = Path(directory)
        steps = unpack(folder, directory)
        if folder.name == "format-1":
            steps = [as_counted_now(step) for step in steps]
        for data_dir in DATA, RESTORED:
            try:
                if data_dir == RESTORED:
                    tolva(directory, "restore", BACKUP, "--data-dir", data_dir)
                    steps = [step for step in steps if not is_of_open_transaction(step)]
                    steps = [step | {"expect": after_restore(step, steps)} for step in steps]
                tolva(directory, "check", "--data-dir", data_dir)
                faults = serve_and_compare(directory, data_dir, steps)
            except subprocess.CalledProcessError as error:
                faults = [f"tolva {error.cmd[1]} exits with {error.returncode}: {error.output}"]
            verdict = "FAILED" if faults else f"{len(steps)} replies are as expected"
            print(f"{folder.name}, {data_dir}: {verdict}", *faults, sep="\n  ", flush=True)
            is_whole &= not faults
    return is_whole


def serve_and_compare(directory, data_dir, steps):
    """Stops at the first reply that differs, since later steps build on earlier ones."""
    server = Server(directory, *PROTOCOLS)
    server.flags["data-dir"] = data_dir
    try:
        server.start()
        fronts = Fronts(server.addresses)
        for step in steps:
            if found := compare(fronts, step):
                return [f"{json.dumps(step['ask'])}: {difference}" for difference in found]
    finally:
        server.kill()
    return []


def compare(fronts, step):
    # A start indexes delays and finishes moves while it serves, so a mere look may be repeated.
    deadline = time.monotonic() + (PATIENCE_SECS if step["ask"][:2] == ["http", "GET"] else 0)
    while (found := list(differences(step["expect"], fronts.ask(*step["ask"])))) and time.monotonic() < deadline:
        time.sleep(0.02)
    return found
