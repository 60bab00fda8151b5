"""The host's side of a scenario. All of it happens in namespaces that end with the scenario."""

import re
import shlex
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from boot import Kernel
from tree import Tree

LINK_MTU = 4200  # Carries a path MTU of 4096.
PATIENCE_S = 300  # For any one step, on a busy host.
STARTED = time.monotonic()


class VerdictError(Exception):
    """The scenario has failed."""


def note(text: str) -> None:
    print(f"[{time.monotonic() - STARTED:6.1f}] {text}", flush=True)


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise VerdictError(complaint)


def find(pattern: str, text: str) -> re.Match[str]:
    found = re.search(pattern, text, re.MULTILINE)
    if not found:
        raise VerdictError(f"nothing in the output matches `{pattern}`")
    return found


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        require(time.monotonic() < deadline, f"waited {PATIENCE_S} s for {what}")
        time.sleep(0.05)


def conclude(command: str, output: str, status: int, expected: int) -> str:
    note(f"status {status}: {command}\n{output}".rstrip())
    require(status == expected, f"`{command}` ended with status {status}, not {expected}")
    return output


@dataclass(frozen=True)
class Process:
    command: str
    child: subprocess.Popen[bytes]
    log: Path

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_until(self, what: str, holds: Callable[[], object]) -> None:
        """Fails at once if the process ends first."""
        wait_until(what, lambda: holds() or self.child.poll() is not None)
        require(holds(), f"`{self.command}` ended before {what}:\n{self.output()}")

    def finish(self, status: int = 0) -> str:
        actual = self.child.wait()
        return conclude(self.command, self.output(), actual, status)


@dataclass
class Lab:
    tree: Tree
    kernel: Kernel
    build: Path
    logs: Path
    timeout_s: int
    processes: int = 0

    def start(
        self, *command: str | Path, stdin: int | None = None, keep: Sequence[int] = ()
    ) -> Process:
        """Starts a program with its output in a log of its own. It inherits the `keep` files."""
        self.processes += 1
        log = self.logs / f"host-{self.processes}-{Path(command[0]).name}.log"
        text = shlex.join(map(str, command))
        note(f"host$ {text}")
        with open(log, "wb") as output:
            child = subprocess.Popen(
                command, stdin=stdin, stdout=output, stderr=output, pass_fds=keep, cwd=self.logs
            )
        return Process(text, child, log)

    def tap(self, name: str, mac: str, address: str = "") -> list[str]:
        """Makes a link to the guest's NIC `mac`, and returns QEMU's options for it.

        Without an `address` the host's kernel stays silent on it.
        """
        ip(f"tuntap add {name} mode tap", *silently_up(name))
        if address:
            ip(f"address add {address} dev {name}")
        # With vnet_hdr the guest would leave its checksums to the host's kernel.
        return [
            *("-netdev", f"tap,id={name},ifname={name},script=no,downscript=no,vnet_hdr=off"),
            *("-device", f"virtio-net-pci,netdev={name},mac={mac},romfile="),
        ]


def ip(*steps: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(steps) + "\n", text=True, check=True)


def silently_up(interface: str) -> list[str]:
    change = f"link set {interface}"
    return [f"{change} addrgenmode none", f"{change} mtu {LINK_MTU} txqueuelen 4096 up"]


def cable(one: str, other: str) -> None:
    """Joins two new interfaces of the host, whose link is up whether or not anyone uses them."""
    ip(f"link add {one} type veth peer name {other}", *silently_up(one), *silently_up(other))


def settings(**tables: dict[str, object]) -> list[str]:
    """`settings(port={"kind": "dpdk"})` is `--set port.kind=dpdk`."""
    return [
        word
        for table, values in tables.items()
        for key, value in values.items()
        for word in ("--set", f"{table}.{key}={value}")
    ]


def port_on(interface: str) -> dict[str, object]:
    return {"kind": "dpdk", "device": f"net_af_packet0,iface={interface}", "ring": 4096}
