"""The soak's processes, and what can be seen of each from outside."""

import ctypes
import itertools
import mmap
import re
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from network import UDP, Host

FAULTS = [
    word
    for fault in ("loss", "reorder", "duplicate", "corrupt")
    for word in ("--set", f"faults.{fault}=0.005")
]
SEEDS = itertools.count(1)


class FailedError(Exception):
    """The soak has found a fault."""


class Process:
    def __init__(self, name: str, host: Host, folder: Path, words: Sequence[str]) -> None:
        self.name, self.host, self.words = name, host, words
        self.log = folder / f"{name}.log"
        self.start()

    def arguments(self) -> list[str]:
        return [*self.words, *UDP, *FAULTS, "--set", f"faults.seed={next(SEEDS)}"]

    def start(self) -> None:
        with self.log.open("a") as log:
            command = self.host.command("setpriv", "--pdeathsig=KILL", *self.arguments())
            self.running = subprocess.Popen(command, stdout=log, stderr=log)

    def kill(self) -> None:
        self.running.kill()
        self.running.wait()

    def send(self, number: signal.Signals) -> None:
        self.running.send_signal(number)

    def require_alive(self) -> None:
        if (status := self.running.poll()) is not None:
            raise FailedError(f"{self.name} has ended with status {status}:\n{self.last_words()}")

    def last_words(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-5:])

    def holdings(self) -> dict[str, int]:
        """Not its shared memory, which fills as the rings of the local link first go round."""
        folder = Path(f"/proc/{self.running.pid}")
        own = re.findall(r"RssAnon:\s+(\d+)", (folder / "status").read_text())
        return {
            "KiB": int(own[0]) if own else 0,  # it has just ended
            "mappings": len((folder / "maps").read_text().splitlines()),
            "descriptors": len(list((folder / "fd").iterdir())),
        }


class Board(ctypes.Structure):
    """As in peer.cpp."""

    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in (
            "rounds",
            "bytes",
            "datagrams",
            "connections",
            "broken",
            "wind_down",
            "drained",
        )
    )


class Peer(Process):
    """`words` start with the program, and go on from its port."""

    def __init__(self, name: str, host: Host, folder: Path, words: Sequence[str]) -> None:
        self.board_file = folder / f"{name}.board"
        self.board_file.write_bytes(bytes(ctypes.sizeof(Board)))
        with self.board_file.open("r+b") as file:
            self.board = Board.from_buffer(mmap.mmap(file.fileno(), 0))
        super().__init__(name, host, folder, words)

    def arguments(self) -> list[str]:
        program, *rest = super().arguments()
        return [program, str(self.board_file), str(next(SEEDS)), *rest]
