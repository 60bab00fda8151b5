"""The async API against the burst API, two workers against one, and setting up connections."""

from collections.abc import Iterator
from functools import partial

from probes import Build
from tables import Rival, Target, compare, figure, heading, row, verdict

CONNECTIONS = 1000


def measure(build: Build, field: str, *words: str) -> float:
    return build.figure("tests/bench/workers_bench", field, *words)


def tables(build: Build, rounds: int) -> Iterator[str]:
    for title, test, field, target in (
        ("async 64 B RC SEND, median latency in ns", "send-lat", "p50_ns", Target(1.15, True)),
        ("async 64 B RC SEND, Mmsg/s", "send-bw", "mmsg_s", Target(0.8)),
    ):
        burst = Rival("the burst API", partial(build.perf, f"{test} -s 64 -D 0.5", field), target)
        ours = partial(build.perf, f"{test} -s 64 -D 0.5 --api async", field)
        yield from compare(title, ours, [burst], rounds)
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
