"""Many queue pairs and regions against few, and the time to a first message."""

import json
import statistics
import time
from collections.abc import Iterator
from functools import partial

from probes import Build, on_cpus, run, two_cpus
from tables import Rival, Target, compare, figure, heading, row

BUSY = 1_000
FEW = 1_000
MANY = 10_000
DEPTHS = (16, 128)


def measure(build: Build, name: str, count: int) -> dict[str, float]:
    command = on_cpus(two_cpus(), build.path("tests/bench/scale_bench"), name, str(count))
    return dict(json.loads(run(command).stdout))


def rates(build: Build, rounds: int) -> Iterator[str]:
    def busy(qps: int) -> float:
        return build.perf(f"send-bw -s 64 -D 0.7 -q {qps}", "mmsg_s")

    def spread(qps: int) -> float:
        return measure(build, "spread", qps)["gbit_s"]

    def beside(idle: int) -> float:
        return measure(build, "idle", idle)["mmsg_s"]

    one = Rival("one QP", partial(busy, 1), Target(0.6))
    title = f"64 B RC SEND over {BUSY:,} busy QPs, Mmsg/s"
    yield from compare(title, partial(busy, BUSY), [one], rounds)
    yield ""
    one = Rival("one QP", partial(spread, 1), Target(0.8))
    title = f"64 KiB WRITEs of {BUSY:,} buffers, over as many QPs, Gbit/s"
    yield from compare(title, partial(spread, BUSY), [one], rounds)
    yield ""
    alone = Rival("one QP alone", partial(beside, 0), Target(0.95))
    title = f"64 B RC SEND over one QP beside {MANY:,} idle ones, Mmsg/s"
    yield from compare(title, partial(beside, MANY), [alone], rounds)


def memory(build: Build) -> Iterator[str]:
    title = "an idle RC QP, resident bytes"
    yield from heading(title, "rings", "all else", "target", "all else, after a SEND each way")
    for depth in DEPTHS:
        figures = measure(build, "memory", depth)
        rings, new, used = (f"{figures[f'{key}_bytes']:,}" for key in ("ring", "new", "used"))
        judged = Target(3 << 10, at_most=True).judge(figures["new_bytes"])
        yield row(f"{depth} sends and {depth} receives deep", rings, new, judged, used)


def creation(build: Build, rounds: int) -> Iterator[str]:
    def ms(name: str, count: int) -> float:
        return measure(build, name, count)["ms"]

    for name, title in (
        ("qps", f"creating and connecting {MANY:,} QPs, ms"),
        ("regions", f"registering {MANY:,} regions of 4 KiB, ms"),
    ):
        few = Rival(f"{FEW:,}", partial(ms, name, FEW), Target(12, at_most=True))
        yield from compare(title, partial(ms, name, MANY), [few], rounds)
        yield ""


def start_up(build: Build, rounds: int) -> Iterator[str]:
    def ms() -> float:
        start = time.monotonic()
        build.perf("send-lat -n 1 --warm-up 0", "messages")
        return (time.monotonic() - start) * 1e3

    times = [ms() for _ in range(rounds)]
    judged = Target(1000, at_most=True).judge(statistics.median(times))
    yield from heading("`manaq-perf` with one message", "ms", "target")
    yield row("from its start to its exit", figure(times), judged)


def tables(build: Build, rounds: int) -> Iterator[str]:
    yield from rates(build, rounds)
    yield ""
    yield from memory(build)
    yield ""
    yield from creation(build, rounds)
    yield from start_up(build, rounds)
