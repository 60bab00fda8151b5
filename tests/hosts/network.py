"""Hosts in network namespaces of our own, on which programs run as an ordinary user."""

import contextlib
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

INTERFACE = "eth0"
UDP = ("--set", "port.kind=udp", "--set", f"port.device={INTERFACE}")


class UnavailableError(Exception):
    """This machine cannot make such a network."""


@dataclass(frozen=True)
class Host:
    pid: int
    ipv4: str = ""
    ipv6: str = ""

    def enter(self) -> list[str]:
        is_ours = Path(f"/proc/{self.pid}/ns/user").samefile("/proc/self/ns/user")
        user = [] if is_ours else ["-U", "--preserve-credentials"]
        return ["nsenter", "-t", str(self.pid), "-n", *user]

    def command(self, *words: str) -> list[str]:
        """With no capability."""
        return [*self.enter(), "unshare", "--map-user=1000", "--map-group=1000", *words]

    def command_with_sysfs(self, *words: str) -> list[str]:
        """For a program that looks for interfaces in /sys."""
        mount = 'mount -t sysfs sysfs /sys && exec "$@"'
        return [*self.enter(), "unshare", "-m", "sh", "-c", mount, "sh", *words]

    def administer(self, script: str) -> None:
        shell = ["sh", "-ec", f"PATH=$PATH:/usr/sbin:/sbin; {script}"]
        done = subprocess.run([*self.enter(), *shell], capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise UnavailableError(f"`{script}` fails: {done.stderr.strip()}")

    def await_carrier(self, interface: str = INTERFACE) -> None:
        is_up = f"ip link show {interface} | grep -q 'state UP'"
        self.administer(f'timeout 60 sh -c "until {is_up}; do sleep 0.02; done"')

    def filter(self, hook: str, rule: str) -> None:
        """Adds a rule of nftables."""
        self.administer(
            f"nft 'add table inet t; add chain inet t {hook} "
            f"{{ type filter hook {hook} priority 0; }}; add rule inet t {hook} {rule}'"
        )


class Root(Host):
    """The same, for a program that needs a capability there."""

    def command(self, *words: str) -> list[str]:
        return [*self.enter(), *words]


@contextlib.contextmanager
def namespace(unshare: Sequence[str]) -> Iterator[int]:
    """It lasts as long as a process that waits for our pipe to close."""
    command = [*unshare, "sh", "-c", "echo; exec cat"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as keeper:
        if keeper.stdout is None or not keeper.stdout.readline():
            raise UnavailableError("this user may not make namespaces")
        yield keeper.pid


def address(interface: str, subnet: int, number: int) -> str:
    return (
        f"ip address add 10.0.{subnet}.{number}/24 dev {interface}; "
        f"ip address add fd00:{subnet}::{number}/64 dev {interface} nodad; "
        f"ip link set {interface} up; ip link set lo up; "
    )


NO_DAD = "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad; "


@contextlib.contextmanager
def pair(*, as_root: bool = False) -> Iterator[tuple[Host, Host]]:
    """Two hosts, joined by a veth."""
    with namespace(["unshare", "-n" if as_root else "-Urn"]) as one:
        first = Host(one, "10.0.0.1", "fd00::1")
        with namespace([*first.enter(), "unshare", "-n"]) as other:
            second = Host(other, "10.0.0.2", "fd00::2")
            end = f"name {INTERFACE} numrxqueues 1 numtxqueues 1"
            first.administer(
                f"ip link add {end} type veth peer {end} netns {other}; " + address(INTERFACE, 0, 1)
            )
            second.administer(address(INTERFACE, 0, 2))
            first.await_carrier()
            second.await_carrier()
            yield first, second


@contextlib.contextmanager
def star(count: int) -> Iterator[tuple[Host, list[Host]]]:
    """A router, whose interface toN leads to host N, and the hosts."""
    with contextlib.ExitStack() as stack:
        router = Host(stack.enter_context(namespace(["unshare", "-Urn"])))
        router.administer(
            NO_DAD + "echo 1 | tee /proc/sys/net/ipv4/ip_forward "
            "/proc/sys/net/ipv6/conf/all/forwarding"
        )
        hosts = []
        for subnet in range(count):
            pid = stack.enter_context(namespace([*router.enter(), "unshare", "-n"]))
            hosts.append(Host(pid, f"10.0.{subnet}.2", f"fd00:{subnet}::2"))
            hosts[-1].administer(NO_DAD)
            router.administer(
                f"ip link add name to{subnet} type veth peer name {INTERFACE} netns {pid}; "
                + address(f"to{subnet}", subnet, 1)
            )
            hosts[-1].administer(
                address(INTERFACE, subnet, 2) + f"ip route add default via 10.0.{subnet}.1; "
                f"ip route add default via fd00:{subnet}::1"
            )
            hosts[-1].await_carrier()
            router.await_carrier(f"to{subnet}")
        yield router, hosts
