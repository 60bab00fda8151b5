"""manaq-perf between two processes, beside UCX and kernel TCP."""

from collections.abc import Iterator
from functools import partial

from probes import Build, SkippedError, polled_tcp_latency_ns, ucx
from tables import Probe, Rival, Target, compare, comparison_row, heading, row, verdict

LATENCY = "64 B RC SEND, median latency in ns"
RATE = "64 B RC SEND, Mmsg/s"
WRITE = "64 KiB RC WRITE, MTU 4096, Gbit/s"
READ = "64 KiB RC READ, MTU 4096, Gbit/s"
SEND = "64 KiB RC SEND, MTU 4096, Gbit/s"

UCX = "UCX on shared memory"
UCX_TRANSPORTS = ("posix,self", "sm,self")
WITH_ICRC = "--set port.icrc=always"

TESTS = ("send-lat", "send-bw", "send-bw -c UD", "write-bw", "read-bw", "send-bw --api async")
FEW_MESSAGES = 10_000
MANY_MESSAGES = 1_010_000
# What a run's set-up varies by. A cost in every 1,000th message would be twice this.
SET_UP_NOISE = 500


def ucx_latency_ns() -> float:
    return min(ucx(each, "tag_lat", 64, 300_000).p50_ns for each in UCX_TRANSPORTS)


def ucx_mmsg_s() -> float:
    return max(ucx(each, "tag_bw", 64, 3_000_000).mmsg_s for each in UCX_TRANSPORTS)


def ucx_gbit_s() -> float:
    return max(ucx(each, "tag_bw", 65536, 30_000).gbit_s for each in UCX_TRANSPORTS)


def with_icrc(title: str, ours: Probe, theirs: Probe, rounds: int) -> Iterator[str]:
    yield ""
    yield from compare(f"{title}, with every ICRC", ours, [Rival(UCX, theirs)], rounds)


def latency(build: Build, rounds: int) -> Iterator[str]:
    test = "send-lat -s 64 -D 0.5"
    runs: list[dict[str, float]] = []

    def ours() -> float:
        runs.append(build.perf_figures(test))
        return runs[-1]["p50_ns"]

    rivals = [
        Rival(UCX, ucx_latency_ns, Target(1.5, at_most=True)),
        Rival("busy-polled TCP", polled_tcp_latency_ns, Target(0.1, at_most=True)),
    ]
    yield from compare(LATENCY, ours, rivals, rounds)
    if runs:
        yield ""
        yield from heading("the same runs", "99th percentile", "median", "ratio", "target")
        pairs = [(run["p99_ns"], run["p50_ns"]) for run in runs]
        yield comparison_row("latency in ns", pairs, Target(2, at_most=True))
    checked = partial(build.perf, f"{test} {WITH_ICRC}", "p50_ns")
    yield from with_icrc(LATENCY, checked, ucx_latency_ns, rounds)


def rate(build: Build, rounds: int) -> Iterator[str]:
    def ours(options: str = "") -> float:
        return build.perf(f"send-bw -s 64 -D 0.5 {options}", "mmsg_s")

    yield from compare(RATE, ours, [Rival(UCX, ucx_mmsg_s, Target(1.2))], rounds)
    yield from with_icrc(RATE, partial(ours, WITH_ICRC), ucx_mmsg_s, rounds)


def bandwidth(build: Build, rounds: int) -> Iterator[str]:
    def ours(test: str) -> float:
        return build.perf(f"{test} -s 64KiB -m 4096 -D 0.5", "gbit_s")

    memory = Rival(UCX, ucx_gbit_s, Target(1.2))
    tcp = Rival("UCX on TCP", lambda: ucx("tcp", "tag_bw", 65536, 25_000).gbit_s)
    yield from compare(WRITE, partial(ours, "write-bw"), [memory, tcp], rounds)
    for title, test in ((READ, "read-bw"), (SEND, "send-bw")):
        yield ""
        yield from compare(title, partial(ours, test), [memory], rounds)
    yield from with_icrc(WRITE, partial(ours, f"write-bw {WITH_ICRC}"), ucx_gbit_s, rounds)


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
