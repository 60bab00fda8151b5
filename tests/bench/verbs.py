"""Verbs programs under manaq-run, beside manaq-perf and TCP."""

from collections.abc import Iterator
from functools import partial

from probes import (
    LOOPBACK,
    Build,
    UcxFigures,
    free_port,
    numbers,
    on_cpus,
    run,
    serving,
    tcp_latency_ns,
    two_cpus,
    ucx,
    ucx_perftest,
)
from tables import Rival, Target, compare


def perftest(build: Build, program: str, arguments: str, column: int) -> float:
    """One column of its result, counted from 0. Each end has one CPU, as in manaq-perf."""
    first, second = two_cpus()
    port = free_port()
    command = build.verbs_command(program, f"-F -p {port} {arguments}")
    with serving(on_cpus([second], *command), port, {}):
        done = run(on_cpus([first], *command, LOOPBACK))
    return numbers(rf"^\s*(?:[\d.]+\s+){{{column}}}([\d.]+)", done.stdout)[-1]


def threads_mmsg_s(build: Build, threads: int) -> float:
    command = build.verbs_command(build.path("tests/bench/verbs_threads"), str(threads))
    return float(run(on_cpus(two_cpus(), *command)).stdout)


def ucx_over_verbs(build: Build, test: str, size: int, count: int) -> UcxFigures:
    return ucx_perftest(build.verbs_command("ucx_perftest", ""), {}, test, size, count)


def tables(build: Build, rounds: int) -> Iterator[str]:
    native = partial(build.perf, "send-lat -s 64 -D 0.5", "p50_ns")
    yield from compare(
        "`ib_send_lat`, 64 B, median latency in ns",
        lambda: 1e3 * perftest(build, "ib_send_lat", "-s 64 -n 300000", 4),
        [Rival("manaq-perf", native, Target(1.25, at_most=True))],
        rounds,
    )
    yield ""
    yield from compare(
        "`ib_send_bw`, 64 B, Mmsg/s",
        partial(perftest, build, "ib_send_bw", "-s 64 -n 3000000 -N", 4),
        [Rival("manaq-perf", partial(build.perf, "send-bw -s 64 -D 0.5", "mmsg_s"), Target(0.8))],
        rounds,
    )
    yield ""
    yield from compare(
        "`ib_write_lat`, 64 B, median latency in ns",
        lambda: 1e3 * perftest(build, "ib_write_lat", "-s 64 -n 20000", 4),
        [Rival("blocking TCP", lambda: tcp_latency_ns(two_cpus()), Target(1, at_most=True))],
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
    yield ""
    yield from compare(
        "two threads on their own queues, 64 B, Mmsg/s",
        partial(threads_mmsg_s, build, 2),
        [Rival("one thread", partial(threads_mmsg_s, build, 1), Target(1.7))],
        rounds,
    )
    yield ""
    at_most = Target(0.25, at_most=True)
    yield from compare(
        "`ucx_perftest` on `rc_verbs`, 64 B, median latency in ns",
        lambda: ucx_over_verbs(build, "tag_lat", 64, 200_000).p50_ns,
        [Rival("on TCP", lambda: ucx("tcp", "tag_lat", 64, 50_000).p50_ns, at_most)],
        rounds,
    )
    yield ""
    yield from compare(
        "`ucx_perftest` on `rc_verbs`, 64 KiB, Gbit/s",
        lambda: ucx_over_verbs(build, "tag_bw", 65536, 40_000).gbit_s,
        [Rival("on TCP", lambda: ucx("tcp", "tag_bw", 65536, 25_000).gbit_s, Target(2))],
        rounds,
    )
