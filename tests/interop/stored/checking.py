"""Opens a fixture's data directory and its backup, and compares what each serves with what was stored."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from comparing import after_restore, as_counted_now, differences, is_of_open_transaction
from fixture import BACKUP, DATA, unpack
from fronts import PROTOCOLS, Fronts, tolva
from interrupting import kill_at_every_step
from server import PATIENCE_SECS, Server

RESTORED = "restored"


def check(folder, scratch):
    """Prints what is wrong, and returns whether all is well."""
    outcomes = [
        check_case(folder, scratch, data_dir, is_killed) for data_dir in (DATA, RESTORED) for is_killed in (False, True)
    ]
    return all(outcomes)


def check_case(folder, scratch, data_dir, is_killed):
    case = f"{folder.name}, {data_dir}"
    with tempfile.TemporaryDirectory(dir=scratch) as directory:
        directory = Path(directory).resolve()
        steps = unpack(folder, directory)
        if folder.name == "format-1":
            steps = [as_counted_now(step) for step in steps]
        try:
            if data_dir == RESTORED:
                tolva(directory, "restore", BACKUP, "--data-dir", data_dir)
                steps = [step for step in steps if not is_of_open_transaction(step)]
                steps = [step | {"expect": after_restore(step, steps)} for step in steps]
            if is_killed:
                case += f", after {kill_at_every_step(directory / data_dir)} killed starts"
            tolva(directory, "check", "--data-dir", data_dir)
            faults = serve_and_compare(directory, data_dir, steps)
            # A restore upgrades the data itself, and so does a start that is killed after its commit.
            must_upgrade = folder.name == "format-1" and data_dir == DATA and not is_killed
            if ("upgrading the data directory" in (directory / "server.log").read_text()) != must_upgrade:
                faults.append("the log is wrong about whether this start upgraded the directory")
        except subprocess.CalledProcessError as error:
            faults = [f"tolva {error.cmd[1]} exits with {error.returncode}: {error.output}"]
    verdict = "FAILED" if faults else f"{len(steps)} replies are as expected"
    print(f"{case}: {verdict}", *faults, sep="\n  ", flush=True)
    return not faults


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
