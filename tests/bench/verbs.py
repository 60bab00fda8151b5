"""Debian's perftest under manaq-run, beside manaq-perf."""

from collections.abc import Iterator
from functools import partial

from probes import LOOPBACK, Build, free_port, numbers, on_cpus, run, serving, two_cpus
from tables import Rival, Target, compare


def perftest(build: Build, program: str, arguments: str, column: int) -> float:
    """One column of its result, counted from 0. Each end has one CPU, as in manaq-perf."""
    first, second = two_cpus()
    port = free_port()
    command = build.verbs_command(program, f"-F -p {port} {arguments}")
    with serving(on_cpus([second], *command), port, {}):
        done = run(on_cpus([first], *command, LOOPBACK))
    return numbers(rf"^\s*(?:[\d.]+\s+){{{column}}}([\d.]+)", done.stdout)[-1]


def tables(build: Build, rounds: int) -> Iterator[str]:
    native = partial(build.perf, "send-lat -s 64 -D 0.5", "p50_ns")
    yield from compare(
        "`ib_send_lat`, 64 B, median latency in ns",
        lambda: 1e3 * perftest(build, "ib_send_lat", "-s 64 -n 300000", 4),
        [Rival("manaq-perf", native, Target(1.25, at_most=True))],
        rounds,
    )
    yield ""
    native = partial(build.perf, "write-bw -s 64KiB -m 4096 -D 0.7", "gbit_s")
    yield from compare(
        "`ib_write_bw`, 64 KiB, Gbit/s",
        partial(perftest, build, "ib_write_bw", "-s 65536 -n 60000 -N --report_gbits", 3),
        [Rival("manaq-perf", native, Target(0.9))],
        rounds,
    )
