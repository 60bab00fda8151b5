"""Verified traffic among processes on two hosts, which are killed, stopped, reset and reloaded.

The hosts are joined by the UDP link, and those of one host reach each other by the local link.
"""

import json
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import network
from network import Host
from processes import FailedError, Peer, Process

PATIENCE_S = 90
FIRST_PORT = 7471
ALLOWED_GROWTH = {"KiB": 2048, "mappings": 16, "descriptors": 16}
EXPORTS = """
[[subsystem]]
nqn = "soak"
allow_any_host = true
[[subsystem.namespace]]
file = "disk.img"
create = "8MiB"
"""


class Soak:
    def __init__(self, build: Path, folder: Path, hosts: tuple[Host, Host], seconds: int) -> None:
        self.folder, self.seconds = folder, seconds
        self.random = random.Random(1)  # noqa: S311 - runs are to be alike
        self.troubles: Counter[str] = Counter()
        socket, self.control = folder / "adapter", folder / "control"
        words = [str(build / "manaq-softnic"), f"--socket={socket}", f"--control={self.control}"]
        self.processes = [Process("adapter", hosts[0], folder, words)]
        self.wait_until("the adapter does not start", socket.exists)

        places = [(hosts[number % 2], FIRST_PORT + number) for number in range(6)]
        self.peers = []
        for number, (host, port) in enumerate(places):
            others = [word for at, its in places if its != port for word in (at.ipv4, str(its))]
            device = ["--device", f"vfio-user:{socket}"] if number == 2 else []  # noqa: PLR2004
            words = [str(build / "tests/soak/soak_peer"), str(port), *others, *device]
            self.peers.append(Peer(f"peer-{number}", host, folder, words))

        nvmf, self.exports = str(build / "manaq-nvmf"), folder / "exports.toml"
        self.exports.write_text(EXPORTS)
        self.target = Process(
            "target", hosts[0], folder, [nvmf, "target", f"--exports={self.exports}"]
        )
        self.processes += [*self.peers, self.target]
        self.wait_until(
            "the target does not start", lambda: "listening" in self.target.log.read_text()
        )
        load = "perf --namespace 1 --rw randrw --bs 16k --iodepth 4 --verify --force --json"
        load += f" --connect {hosts[0].ipv4} --reconnect {PATIENCE_S} -D {seconds}"
        self.load = Process("load", hosts[1], folder, [nvmf, *load.split()])
        # These are never killed: one of each host, and the one that loses its device.
        self.watched = [self.processes[0], *self.peers[:3], self.target]

    def wait_until(self, otherwise: str, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not is_done():
            for process in self.processes:
                process.require_alive()
            if time.monotonic() > deadline:
                raise FailedError(otherwise)
            time.sleep(0.05)

    def await_traffic(self) -> None:
        goals = [(peer.board, peer.board.rounds + 10) for peer in self.peers]
        self.wait_until("the traffic has stopped", lambda: all(b.rounds >= n for b, n in goals))

    def kill(self) -> None:
        victim = self.random.choice(self.peers[3:])
        victim.require_alive()
        victim.kill()
        time.sleep(self.random.choice((0, self.random.random())))
        victim.start()

    def stop(self) -> None:
        victim = self.random.choice(self.processes)
        victim.send(signal.SIGSTOP)
        time.sleep(3 * self.random.random() ** 2)
        victim.send(signal.SIGCONT)

    def lose_device(self) -> None:
        for word in self.random.choice((["reset"], ["suspend", "resume"], ["remove", "add"])):
            self.control.write_text(word + "\n")
            time.sleep(self.random.random())

    def reload(self) -> None:
        more = '[[subsystem.namespace]]\nram = "1MiB"\n' * self.random.randrange(3)
        self.exports.write_text(EXPORTS + more)
        before = self.target.log.read_text().count(": reloaded")
        self.target.send(signal.SIGHUP)
        self.wait_until(
            "the target does not reload",
            lambda: self.target.log.read_text().count(": reloaded") > before,
        )

    def run(self) -> None:
        samples: list[list[dict[str, int]]] = []
        end = time.monotonic() + self.seconds
        while time.monotonic() < end:
            troubles = [self.kill, self.stop, self.lose_device, self.reload]
            for trouble in self.random.sample(troubles, len(troubles)):
                self.await_traffic()
                for _ in range(self.random.randrange(2, 10)):
                    samples.append([process.holdings() for process in self.watched])
                    time.sleep(0.1)
                trouble()
                self.troubles[trouble.__name__] += 1
        self.await_traffic()
        self.wind_down()
        for index, process in enumerate(self.watched):
            require_flat(process.name, [sample[index] for sample in samples])

    def wind_down(self) -> None:
        for peer in self.peers:
            peer.board.wind_down = 1
        self.wait_until(
            "queue pairs or operations are left at the end",
            lambda: all(peer.board.drained for peer in self.peers),
        )
        self.wait_until("the NVMe load does not end", lambda: self.load.running.poll() is not None)
        if self.load.running.returncode != 0:
            raise FailedError(f"the NVMe load has failed:\n{self.load.last_words()}")
        if self.total("datagrams") == 0:
            raise FailedError("no datagram has arrived")

    def total(self, name: str) -> int:
        return sum(getattr(peer.board, name) for peer in self.peers)

    def summary(self) -> str:
        lines = self.load.log.read_text().splitlines()
        iops = next(json.loads(line)["iops"] for line in lines if line.startswith("{"))
        troubles = ", ".join(f"{name} {count}" for name, count in sorted(self.troubles.items()))
        return (
            f"{self.total('rounds')} rounds with {self.total('bytes') >> 20} MiB, "
            f"{self.total('datagrams')} datagrams and {iops:.0f} NVMe commands a second, verified; "
            f"{self.total('connections')} connections, {self.total('broken')} calls broken off; "
            f"{troubles}"
        )


def require_flat(name: str, samples: list[dict[str, int]]) -> None:
    """The least of a part has no connection's passing share.

    Pools grow in steps, each time that more is under way than ever before. A leak grows all along.
    """
    size = len(samples) // 4
    parts = [samples[start : start + size] for start in range(size, 4 * size, size)]
    for what, allowed in ALLOWED_GROWTH.items():
        first, second, third = (min(sample[what] for sample in part) for part in parts)
        print(f"{name}: {first}, {second} and {third} {what}")
        if third > first + allowed and min(second - first, third - second) > allowed / 4:
            raise FailedError(f"{name} keeps growing")


def main() -> int:
    build, minutes = Path(sys.argv[1]).resolve(), int(sys.argv[2])
    try:
        with tempfile.TemporaryDirectory() as folder, network.pair() as hosts:
            soak = Soak(build, Path(folder), hosts, 60 * minutes)
            soak.run()
            print(f"passed: {soak.summary()}")
    except network.UnavailableError as error:
        print(f"skipped: {error}", file=sys.stderr)
        return 77
    except FailedError as error:
        print(f"the soak has failed: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
