"""The UDP link between two namespaces, beside UCX over TCP and DPDK's ports there."""

import contextlib
import json
import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from functools import partial

import network
from network import INTERFACE, UDP, Host
from probes import (
    TIME_LIMIT_S,
    Build,
    FailedError,
    SkippedError,
    UcxFigures,
    installed,
    numbers,
    on_cpus,
    run,
    two_cpus,
    ucx_figures,
)
from tables import Rival, Target, compare, figure, heading, row

UCX = "UCX on TCP"
WRITES = "write-bw -s 64KiB -D 0.7"
SENDERS = 8

Pair = tuple[Host, Host]


@contextlib.contextmanager
def started(command: Sequence[str]) -> Iterator["subprocess.Popen[str]"]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=quiet, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def perf(build: Build, hosts: Pair, arguments: str, link: Sequence[str] = UDP) -> dict[str, float]:
    def end(index: int, *role: str) -> list[str]:
        own = () if link == UDP else ("--set", f"device.addresses=192.0.2.{index + 1}")
        return hosts[index].command(*build.perf_command(arguments), *link, *own, *role)

    with started(end(0, "--listen")):
        line = json.loads(run(end(1, "--connect", hosts[0].ipv4)).stdout)
    return {**line, "p50_ns": line["latency_ns"]["p50"]}


def ucx(hosts: Pair, test: str, size: int, count: int) -> UcxFigures:
    words = [
        *("env", "UCX_TLS=tcp", f"UCX_NET_DEVICES={INTERFACE}", installed("ucx_perftest")),
        *("-t", test, "-s", str(size), "-n", str(count), "-w", str(count // 10), "-c"),
    ]
    first, second = map(str, two_cpus())
    with started(hosts[0].command_with_sysfs(*words, second)):
        deadline = time.monotonic() + TIME_LIMIT_S
        while "LISTEN" not in run(hosts[0].command("ss", "-tl")).stdout:
            if time.monotonic() > deadline:
                raise FailedError("ucx_perftest did not start to listen")
        done = run(hosts[1].command_with_sysfs(*words, first, "-f", "-v", hosts[0].ipv4))
    return ucx_figures(done.stdout, size)


def beside_ucx(build: Build, hosts: Pair, rounds: int) -> Iterator[str]:
    for title, ours, theirs, target in (
        (
            "64 B RC SEND between hosts, median latency in ns",
            lambda: perf(build, hosts, "send-lat -s 64 -D 0.5")["p50_ns"],
            lambda: ucx(hosts, "tag_lat", 64, 40_000).p50_ns,
            Target(1.1, at_most=True),
        ),
        (
            "64 B RC SEND between hosts, Mmsg/s",
            lambda: perf(build, hosts, "send-bw -s 64 -D 0.5")["mmsg_s"],
            lambda: ucx(hosts, "tag_bw", 64, 100_000).mmsg_s,
            Target(10),
        ),
        (
            "64 KiB RC WRITE between hosts, Gbit/s",
            lambda: perf(build, hosts, WRITES)["gbit_s"],
            lambda: ucx(hosts, "tag_bw", 65536, 15_000).gbit_s,
            Target(0.9),
        ),
    ):
        yield from compare(title, ours, [Rival(UCX, theirs, target)], rounds)
        yield ""


def senders_gbit_s(build: Build, hosts: Pair, count: int) -> list[float]:
    """Of shells that share one CPU, and send 64 KiB messages to one shell on the other."""
    first, second = two_cpus()
    sending = f"connect {hosts[0].ipv4} 1\nset txpkts 65536\nset fwd txonly\n"
    sending += "start\nsleep 1\nstop\nstart\nsleep 1\nstop\nstart\nsleep 0.5\n"

    def shell(host: Host, cpu: int, script: str) -> list[str]:
        words = on_cpus([cpu], build.path("manaq-cli"), "--json", *UDP)
        return host.command("bash", "-c", 'exec "$@" <<<"$0"', script, *words)

    with contextlib.ExitStack() as stack:
        receiving = "listen 1\nset fwd rxonly\nstart\nsleep 600\n"
        stack.enter_context(started(shell(hosts[0], second, receiving)))
        senders = [
            stack.enter_context(started(shell(hosts[1], first, sending))) for _ in range(count)
        ]
        outputs = [sender.communicate(timeout=TIME_LIMIT_S)[0] for sender in senders]
    # The second run, during which all of them send.
    return [numbers(r'"tx_messages_s": ?([\d.]+)', text)[1] * 65536 * 8 / 1e9 for text in outputs]


def many_senders(build: Build, hosts: Pair, rounds: int) -> Iterator[str]:
    shares: list[float] = []

    def together() -> float:
        rates = senders_gbit_s(build, hosts, SENDERS)
        shares.append(max(abs(rate * SENDERS / sum(rates) - 1) for rate in rates))
        return sum(rates)

    one = Rival("one", lambda: sum(senders_gbit_s(build, hosts, 1)), Target(0.85))
    yield from compare(f"{SENDERS} senders into one receiver, Gbit/s", together, [one], rounds)
    yield ""
    yield from heading("the same runs", "off a fair share", "target")
    yield row("the furthest", figure(shares), Target(0.25, at_most=True).judge(max(shares)))


def dpdk_ports(build: Build, rounds: int) -> Iterator[str]:
    tests = (
        ("send-lat -s 64 -D 0.3", "p50_ns"),
        ("send-bw -s 64 -D 0.3", "mmsg_s"),
        (WRITES, "gbit_s"),
    )
    yield from heading(
        "DPDK's ports there, as root", "64 B latency in ns", "64 B, Mmsg/s", "64 KiB WRITE, Gbit/s"
    )
    if os.geteuid() != 0:
        yield row("skipped: it needs root", "", "", "")
        return
    with network.pair(as_root=True) as (first, second):
        # af_xdp takes every frame of its interface, so the ends agree over another.
        first.administer(
            f"ip link add name side type veth peer name side netns {second.pid}; "
            + network.address("side", 1, 1)
        )
        second.administer(network.address("side", 1, 2))
        hosts = network.Root(first.pid, "10.0.1.1"), network.Root(second.pid)
        for driver in ("af_packet", "af_xdp"):
            device = f"port.device=net_{driver}0,iface={INTERFACE}"
            link = ("--set", "port.kind=dpdk", "--set", device)
            cells = (
                figure([perf(build, hosts, test, link)[field] for _ in range(rounds)])
                for test, field in tests
            )
            yield row(driver, *cells)


def with_loss(build: Build, rounds: int) -> Iterator[str]:
    with network.star(2) as (router, (first, second)):
        router.filter("forward", "numgen random mod 100 0 drop")
        hosts = first, second
        ours = partial(perf, build, hosts, f"{WRITES} --ooo")
        rival = Rival(UCX, lambda: ucx(hosts, "tag_bw", 65536, 3_000).gbit_s, Target(1))
        title = "64 KiB WRITE, out of order, through a router that loses 1%, Gbit/s"
        yield from compare(title, lambda: ours()["gbit_s"], [rival], rounds)


def tables(build: Build, rounds: int) -> Iterator[str]:
    try:
        with network.pair() as hosts:
            yield from beside_ucx(build, hosts, rounds)
            yield from many_senders(build, hosts, rounds)
        yield ""
        yield from with_loss(build, rounds)
        yield ""
        yield from dpdk_ports(build, rounds)
    except network.UnavailableError as reason:
        raise SkippedError(str(reason)) from reason
