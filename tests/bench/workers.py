"""The async API against the burst API, two workers against one, connections and the simulation."""

import time
from collections.abc import Iterator
from functools import partial

from probes import Build, run
from tables import Rival, Target, compare, figure, heading, row, verdict

CONNECTIONS = 1000
IDLE = 10_000
SEEDS = 1000


def measure(build: Build, field: str, *words: str) -> float:
    return build.figure("tests/bench/workers_bench", field, *words)


def simulation_s(build: Build) -> float:
    start = time.monotonic()
    run([build.path("examples/simulated_store"), "1", str(SEEDS)])
    return time.monotonic() - start


def tables(build: Build, rounds: int) -> Iterator[str]:
    for title, ours, test, field, target in (
        ("median latency in ns", "latency", "send-lat", "p50_ns", Target(1.15, at_most=True)),
        ("Mmsg/s", "rate", "send-bw", "mmsg_s", Target(0.85)),
    ):
        burst = Rival("the burst API", partial(build.perf, f"{test} -s 64 -D 0.5", field), target)
        simplest = partial(measure, build, field, ours)
        yield from compare(f"tasks and an inbox, 64 B, {title}", simplest, [burst], rounds)
        yield ""

    idle = measure(build, "bytes", "idle", str(IDLE))
    yield from heading(f"{IDLE:,} idle connections that share a pool", "resident bytes", "target")
    yield row("each, with its rings", f"{idle:,.0f}", Target(32 << 10, at_most=True).judge(idle))
    yield ""

    yield from heading("`simulated_store`: four nodes, with faults", "s")
    times = [simulation_s(build) for _ in range(3)]
    yield row(f"{SEEDS:,} seeds of three virtual seconds", figure(times))
    yield ""

    def rate(workers: int) -> float:
        return measure(build, "mmsg_s", "loopback", "--set", f"workers.count={workers}")

    one = Rival("one worker", partial(rate, 1), Target(1.8))
    title = "two workers, tasks on loopback QPs, Mmsg/s"
    yield from compare(title, partial(rate, 2), [one], rounds)
    yield ""

    yield from heading(f"{CONNECTIONS:,} connections between two processes", "ms", "target")
    times = [measure(build, "ms", "connect", str(CONNECTIONS)) for _ in range(rounds)]
    yield row(
        "until each has carried a message",
        figure(times),
        f"< 1000: {verdict(met=max(times) < 1000)}",
    )
