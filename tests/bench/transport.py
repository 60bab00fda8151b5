"""manaq-perf between two processes, beside bare memif, UCX and kernel TCP."""

from collections.abc import Iterator
from functools import partial

from probes import Build, SkippedError, sockperf_latency_ns, ucx
from tables import Rival, Target, compare, comparison_row, heading, row, verdict

LATENCY = "64 B RC SEND, median latency in ns"
RATE = "64 B RC SEND, Mmsg/s"
WRITE = "64 KiB RC WRITE, MTU 4096, Gbit/s"
READ = "64 KiB RC READ, MTU 4096, Gbit/s"

TESTS = ("send-lat", "send-bw", "send-bw -c UD", "write-bw", "read-bw", "send-bw --api async")
FEW_MESSAGES = 10_000
MANY_MESSAGES = 1_010_000
# What a run's set-up varies by. A cost in every 1,000th message would be twice this.
SET_UP_NOISE = 500


def latency(build: Build, rounds: int) -> Iterator[str]:
    runs: list[dict[str, float]] = []

    def ours() -> float:
        runs.append(build.perf_figures("send-lat -s 64 -D 0.5"))
        return runs[-1]["p50_ns"]

    rivals = [
        Rival("bare memif", partial(build.floor, "latency", "p50_ns"), Target(1.4, at_most=True)),
        Rival("UCX on shared memory", lambda: ucx("sm,self", "tag_lat", 64, 500_000).p50_ns),
        Rival("busy-polled TCP", sockperf_latency_ns, Target(0.1, at_most=True)),
    ]
    yield from compare(LATENCY, ours, rivals, rounds)
    if runs:
        yield ""
        yield from heading("the same runs", "99th percentile", "median", "ratio", "target")
        pairs = [(run["p99_ns"], run["p50_ns"]) for run in runs]
        yield comparison_row("latency in ns", pairs, Target(2, at_most=True))


def rate(build: Build, rounds: int) -> Iterator[str]:
    def ucx_mmsg_s() -> float:
        return ucx("sm,self", "tag_bw", 64, 4_000_000).mmsg_s

    rivals = [
        Rival("bare memif", partial(build.floor, "rate", "mmsg_s"), Target(0.4)),
        Rival("UCX on shared memory", ucx_mmsg_s, Target(1)),
    ]
    return compare(RATE, partial(build.perf, "send-bw -s 64 -D 0.7", "mmsg_s"), rivals, rounds)


def bandwidth(build: Build, rounds: int) -> Iterator[str]:
    def ours(test: str) -> float:
        return build.perf(f"{test} -s 64KiB -m 4096 -D 0.7", "gbit_s")

    floor = Rival("bare memif with a CRC", partial(build.floor, "bandwidth", "gbit_s"), Target(0.9))
    tcp = Rival("UCX on TCP", lambda: ucx("tcp", "tag_bw", 65536, 25_000).gbit_s)
    yield from compare(WRITE, partial(ours, "write-bw"), [floor, tcp], rounds)
    yield ""
    yield from compare(READ, partial(ours, "read-bw"), [floor], rounds)


def overheads(build: Build) -> Iterator[str]:
    yield from heading(
        "cost of a 64 B message",
        f"{FEW_MESSAGES:,} messages",
        f"{MANY_MESSAGES:,} messages",
        "for each",
        "target",
    )
    counters = {"heap allocations": build.allocations, "system calls": build.system_calls}
    for name, count in counters.items():
        for test in TESTS:
            try:
                few, many = (count(f"{test} -s 64 -n {n}") for n in (FEW_MESSAGES, MANY_MESSAGES))
            except SkippedError as reason:
                yield row(name, f"skipped: {reason}", "", "", "")
                break
            each = (many - few) / (MANY_MESSAGES - FEW_MESSAGES)
            met = verdict(met=many - few < SET_UP_NOISE)
            yield row(f"{name}, `{test}`", f"{few:.0f}", f"{many:.0f}", f"{each:z.4f}", f"0: {met}")
