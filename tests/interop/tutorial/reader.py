"""Follows a Markdown page as a reader would, and checks the output that the page shows.

    reader.py PAGE DIRECTORY [--quick-start]

It runs in DIRECTORY, in network and process namespaces of its own, because pages use the default ports. With
--quick-start, it stops at the mark `end`, or at the second `##` heading if the page has no such mark.

The language of a block says what happens to it:

    sh            Runs in the reader's shell, which keeps its variables. Every command must succeed. If the last line
                  is `tolva serve`, the block runs in a terminal of its own, and the reader waits until it is ready.
    python, js    Runs as a program, which must succeed.
    text          Is the standard output of the previous block. Spacing and the values in VARYING are not compared.

A mark is an HTML comment on a line of its own, such as `<!-- test: skip -->`. These marks apply to the next block:

    skip          Ignores the block. A block in any other language must have this mark.
    file NAME     Saves the block as that file, and does not run it.
    terminal      Runs the block in a terminal of its own, because it does not end by itself.
    repeat        Runs the block again until its output is the output that the page shows.
    any-order     Lets the lines of a text block come in any order.
    last-lines    Compares a text block with only the last lines of the output.

These marks are steps of their own:

    interrupt     Presses Ctrl-C in the newest terminal.
    drained NAME  Waits until all messages of that queue are settled.
    end           Ends the quick start.

prelude.sh says what happens to curl and to commands that install software.
"""

import argparse
import difflib
import json
import os
import re
import select
import shlex
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from server import PATIENCE_SECS

# One block waits for hundreds of syncs in a row, which is slow on a busy disk.
BLOCK_PATIENCE_SECS = 4 * PATIENCE_SECS
PRELUDE = Path(__file__).with_name("prelude.sh")
TOKEN = re.compile(
    r"^ *<!-- test: (?P<mark>\S+)(?: (?P<argument>\S+))? -->$|^ *```(?P<language>\S*)\n(?P<text>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)
BLOCK_MARKS = {"skip", "file", "terminal", "repeat", "any-order", "last-lines"}
STEP_MARKS = {"interrupt", "drained"}
PROGRAMS = {"python": ("python3", "py"), "js": ("node", "mjs")}
VARYING = {
    "<message id>": r"\b[0-9a-f]{10,}-\d+-\d+\b",
    "<node id>": r"\b[0-9a-f]{16}\b",
    "<peer>": r"\b127\.0\.0\.\d:7690\b",
    "<time>": r"\b\d{4}-\d\d-\d\dT[\d:.]+Z|(?<=AtMs\":) ?\d+",
    "<size>": r"\b[\d.]+ (B|KiB|MiB)\b",
    "<receipt>": r'(?<="receipt":) ?"[^"]+"',
    "<version>": r"(?<![\d.])\d+\.\d+\.\d+$",
}


class Failure(Exception):
    """The page does not work as it is written."""


@dataclass
class Step:
    line: int
    kind: str
    text: str
    marks: dict[str, str]
    shown: "Step | None" = None

    def difference(self, output):
        """Returns how `output` differs from the output that the page shows, or an empty string."""
        if self.shown is None:
            return ""
        expected = comparable(self.shown.text)
        actual = comparable(output)
        if "last-lines" in self.shown.marks:
            actual = actual[-len(expected) :]
        if "any-order" in self.shown.marks:
            expected.sort()
            actual.sort()
        return "\n".join(difflib.unified_diff(expected, actual, "the page", "the output", lineterm=""))


def comparable(output):
    for name, pattern in VARYING.items():
        output = re.sub(pattern, name, output, flags=re.MULTILINE)
    return [" ".join(line.split()) for line in output.splitlines() if line.strip()]


def quick_start(page):
    if "<!-- test: end -->" in page:
        return page.partition("<!-- test: end -->")[0]
    return "\n## ".join(page.split("\n## ")[:2])


def parse(page):
    if unread := re.search(r"(```|<!--\s*test).*", TOKEN.sub("", page)):
        raise Failure(f"this block or mark is malformed: {unread[0]}")
    steps = []
    marks = {}
    for token in TOKEN.finditer(page):
        line = page.count("\n", 0, token.start()) + 1
        if token["mark"] in STEP_MARKS:
            steps.append(Step(line, token["mark"], token["argument"] or "", {}))
        elif token["mark"] in BLOCK_MARKS:
            marks[token["mark"]] = token["argument"]
        elif token["mark"]:
            raise Failure(f"line {line}: there is no mark {token['mark']!r}")
        else:
            block = Step(line, token["language"], textwrap.dedent(token["text"]), marks)
            marks = {}
            if "skip" in block.marks:
                continue
            if block.kind != "text" or "file" in block.marks:
                steps.append(block)
            elif steps and steps[-1].kind not in STEP_MARKS and "file" not in steps[-1].marks and not steps[-1].shown:
                steps[-1].shown = block
            else:
                raise Failure(f"line {line}: this output follows no command")
    if not steps:
        raise Failure("there is nothing to run")
    return steps


def wait_until_none(problem):
    """Calls `problem` until it reports nothing, and fails with its last report if that takes too long."""
    deadline = time.monotonic() + PATIENCE_SECS
    while report := problem():
        if time.monotonic() > deadline:
            raise Failure(report)
        time.sleep(0.05)


def get(path):
    with urllib.request.urlopen(f"http://127.0.0.1:7680{path}", timeout=PATIENCE_SECS) as reply:
        return reply.read()


def why_not_ready():
    try:
        get("/readyz")
    except OSError as error:
        return f"the server is not ready: {error}"
    return None


class Reader:
    """One shell for the page's commands, and more terminals for the commands that keep running."""

    def __init__(self, logs):
        self.logs = logs
        self.terminals = []
        self.shell = subprocess.Popen(["bash"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.shell.stdin.write(f"logs={shlex.quote(str(logs))}; source {shlex.quote(str(PRELUDE))}\n")

    def log(self, step, suffix):
        path = self.logs / f"line-{step.line}.{suffix}"
        path.touch()
        return path

    def follow(self, step):
        if step.kind == "interrupt":
            terminal = self.terminals.pop()
            os.killpg(terminal.pid, signal.SIGINT)
            wait_until_none(lambda: terminal.poll() is None and "Ctrl-C did not stop it")
        elif step.kind == "drained":
            wait_until_none(lambda: json.loads(get(f"/v1/queues/{step.text}"))["stats"]["lag"] and "messages remain")
        elif "file" in step.marks:
            Path(step.marks["file"]).write_text(step.text)
        elif step.kind == "sh" and re.search(r"^tolva serve[^&\n]*\n\Z", step.text, re.MULTILINE):
            self.open_terminal(step, why_not_ready)
        elif "terminal" in step.marks:
            self.open_terminal(step, lambda: step.difference(self.log(step, "out").read_text()))
        elif "repeat" in step.marks:
            wait_until_none(lambda: step.difference(self.run(step, may_fail=True)))
        elif difference := step.difference(self.run(step)):
            raise Failure(difference)

    def commands(self, step):
        """Returns the shell commands that run the step, with its output going to the step's logs."""
        if step.kind == "sh":
            commands = step.text
        elif step.kind in PROGRAMS:
            interpreter, suffix = PROGRAMS[step.kind]
            Path(f"line_{step.line}.{suffix}").write_text(step.text)
            commands = f"{interpreter} line_{step.line}.{suffix}\n"
        else:
            raise Failure(f"a block in {step.kind!r} needs the mark `file` or `skip`")
        out, err = (shlex.quote(str(self.log(step, suffix))) for suffix in ["out", "err"])
        return f"{{\n{commands}}} </dev/null >{out} 2>{err}"

    def run(self, step, may_fail=False):
        self.shell.stdin.write(f"{self.commands(step)}{' || true' if may_fail else ''}\necho done\n")
        self.shell.stdin.flush()
        if not select.select([self.shell.stdout], [], [], BLOCK_PATIENCE_SECS)[0]:
            raise Failure("the block did not end")
        if not self.shell.stdout.readline():
            raise Failure(f"a command exited with {self.shell.wait()}")
        return self.log(step, "out").read_text()

    def open_terminal(self, step, problem):
        script = f"logs={shlex.quote(str(self.logs))}; source {shlex.quote(str(PRELUDE))}\n{self.commands(step)}"
        # A suite may start this program in the background, and children would then inherit an ignored SIGINT.
        terminal = subprocess.Popen(["env", "--default-signal=INT", "bash", "-c", script], start_new_session=True)
        self.terminals.append(terminal)

        def problem_while_running():
            if terminal.poll() is not None:
                raise Failure(f"it should keep running, but exited with {terminal.returncode}")
            return problem()

        wait_until_none(problem_while_running)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("page", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--quick-start", action="store_true")
    arguments = parser.parse_args()
    # The kernel ends every process of the page when process 1 exits.
    assert os.getpid() == 1, "it must run in namespaces of its own"

    page = arguments.page.read_text()
    try:
        steps = parse(quick_start(page) if arguments.quick_start else page)
    except Failure as failure:
        sys.exit(f"{arguments.page}: {failure}")
    os.chdir(arguments.directory)
    reader = Reader(Path(tempfile.mkdtemp(prefix="logs-", dir=arguments.directory.parent)))
    for step in steps:
        try:
            reader.follow(step)
        except Failure as failure:
            errors = reader.log(step, "err").read_text()
            sys.exit(f"{arguments.page}:{step.line}: this step failed:\n{step.text}\n{failure}\n{errors}")
    outputs = sum(step.shown is not None for step in steps)
    print(f"{arguments.page}: followed {len(steps)} steps, and compared {outputs} outputs")


if __name__ == "__main__":
    main()
