"""The real binary on ports and a directory of its own, for the suites that are written in Python."""

import os
import re
import subprocess
import time

PATIENCE_SECS = 30


def eventually(probe):
    """Returns the first true value that `probe` gives."""
    deadline = time.monotonic() + PATIENCE_SECS
    while not (value := probe()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


class Server:
    """Listens for HTTP, the native protocol and each of `protocols`, and keeps its addresses when it starts again."""

    def __init__(self, directory, *protocols):
        self.directory, self.flags, self.environment, self.process = directory, {}, {}, None
        self.addresses = dict.fromkeys(["http", "native", *protocols], "127.0.0.1:0")

    def add_user(self, name, *rights):
        """Adds a user for the next start, and returns the secret."""
        self.flags["users"] = "users.toml"
        command = [os.environ["TOLVA"], "user", "add", name, *rights]
        return subprocess.check_output(command, cwd=self.directory, env={}, text=True).strip()

    def add_user_with_certificate(self, name, *rights):
        """Turns on TLS with cert.pem, which is for 127.0.0.1, and has client.pem and client.key log in as this user."""
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        command += " -addext basicConstraints=critical,CA:FALSE"
        server = " -keyout key.pem -out cert.pem -subj /CN=tolva -addext subjectAltName=IP:127.0.0.1"
        for options in server, f" -keyout client.key -out client.pem -subj /CN={name}.example":
            subprocess.run((command + options).split(), cwd=self.directory, check=True, capture_output=True)
        self.flags |= {"tls-cert": "cert.pem", "tls-key": "key.pem", "tls-client-ca": "client.pem"}
        self.add_user(name, "--certificate", f"{name}.example", *rights)

    def start(self):
        log = self.directory / "server.log"
        flags = [f"--{name}={value}" for name, value in (self.addresses | self.flags).items()]
        with log.open("w") as file:
            command = [os.environ["TOLVA"], "serve", *flags]
            self.process = subprocess.Popen(command, cwd=self.directory, env=self.environment, stderr=file)

        def announced(scheme):
            assert self.process.poll() is None, log.read_text()
            return re.search(rf"listening on {scheme}\S*://([\d.:]+)\S*\s", log.read_text())

        for name in self.addresses:
            scheme = "tolva" if name == "native" else name
            self.addresses[name] = eventually(lambda scheme=scheme: announced(scheme))[1]

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def crash_and_restart(self):
        self.kill()
        self.start()
