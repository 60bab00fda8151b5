"""Runs manaq-cli for the tests. Each shell has a link and a telemetry socket of its own."""

import json
import os
import select
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MANAQ_BUILD_DIR", ROOT / "build")).resolve()
CLI = str(BUILD / "manaq-cli")
PATIENCE_S = 120
SKIPPED = 77

Reply = dict[str, Any]


class RefusedError(Exception):
    """A command has failed."""


def eventually(holds: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(what)
        time.sleep(0.005)


def read_some(descriptor: int) -> bytes:
    """Empty at the end."""
    if not select.select([descriptor], [], [], PATIENCE_S)[0]:
        raise TimeoutError("the shell hangs")
    try:
        return os.read(descriptor, 65536)
    except OSError:  # a terminal that has been closed
        return b""


class Shell:
    """One that reads a pipe, and answers in JSON. A failed command ends it."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self.process = process
        self.unread = b""

    def send(self, command: str) -> None:
        assert self.process.stdin is not None
        self.process.stdin.write(command.encode() + b"\n")
        self.process.stdin.flush()

    def reply(self) -> Reply:
        assert self.process.stdout is not None
        while b"\n" not in self.unread:
            more = read_some(self.process.stdout.fileno())
            if not more:
                raise EOFError(f"the shell has ended with {self.process.wait()}")
            self.unread += more
        line, self.unread = self.unread.split(b"\n", 1)
        reply: Reply = json.loads(line)
        if "error" in reply:
            raise RefusedError(reply["error"])
        return reply

    def __call__(self, *commands: str) -> Reply:
        """The reply to the last."""
        for command in commands:
            self.send(command)
            reply = self.reply()
        return reply

    def until_moved(self, messages: int, counter: str = "rx_messages") -> None:
        eventually(lambda: self("show fwd stats")[counter] >= messages, "the traffic stands still")

    def findings(self, qp: int) -> str:
        return " ".join(self(f"explain qp {qp}")["findings"])

    def quit(self) -> int:
        self("quit")
        return self.process.wait(PATIENCE_S)


class ShellTest(unittest.TestCase):
    maxDiff = None

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.environment = {
            **os.environ,
            "MANAQ_PORT_SOCKET": str(self.folder / "link"),
            "RUNTIME_DIRECTORY": str(self.folder),
            "XDG_STATE_HOME": str(self.folder),
            "HOME": str(self.folder),
        }

    def start(self, command: Sequence[str], **streams: Any) -> "subprocess.Popen[bytes]":  # noqa: ANN401
        process = self.enterContext(
            subprocess.Popen(command, env=self.environment, cwd=self.folder, **streams)
        )
        self.addCleanup(process.kill)
        return process

    def shell(self, *arguments: str, within: Sequence[str] = ()) -> Shell:
        command = [*within, CLI, *arguments, "--json"]
        return Shell(self.start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))

    def run_cli(
        self, script: bytes, *arguments: str, variables: Mapping[str, str] | None = None
    ) -> tuple[int, str]:
        """Its status, and all that it has written."""
        done = subprocess.run(
            [CLI, *arguments],
            input=script,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**self.environment, **(variables or {})},
            cwd=self.folder,
            timeout=PATIENCE_S,
            check=False,
        )
        return done.returncode, done.stdout.decode(errors="replace")

    def serve(self, *arguments: str) -> str:
        """Starts manaq-softnic, and returns the name of its device."""
        socket = self.folder / "adapter"
        command = [str(BUILD / "manaq-softnic"), "--socket", str(socket), *arguments]
        server = self.start(command, stderr=subprocess.PIPE)
        assert server.stderr is not None
        self.assertIn(b"listening", read_some(server.stderr.fileno()))
        return f"vfio-user:{socket}"


def main() -> NoReturn:
    result = unittest.main(exit=False, verbosity=2).result
    if not result.wasSuccessful():
        sys.exit(1)
    sys.exit(SKIPPED if result.skipped else 0)
