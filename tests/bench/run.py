#!/usr/bin/python3
"""Measures manaq beside its floors and peers, and prints Markdown tables.

A machine's speed drifts, so each measurement alternates with what it is compared with, and the
ratio is the median of the rounds' ratios. Run nothing else meanwhile.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import extended
import instructions
import nvmf
import shell
import smc
import verbs
import workers
from probes import Build, FailedError, SkippedError, sockperf_latency_ns, ucx
from tables import Rival, Target, compare, heading, row, verdict

# Yields the lines of one table.
Section = Callable[[], Iterator[str]]

TESTS = ("send-lat", "send-bw", "send-bw -c UD", "write-bw", "read-bw", "send-bw --api async")
FEW_MESSAGES = 10_000
MANY_MESSAGES = 1_010_000
# What a run's set-up varies by. A cost in every 1,000th message would be twice this.
SET_UP_NOISE = 500


def latency(build: Build, rounds: int) -> Iterator[str]:
    rivals = [
        Rival("bare memif", partial(build.floor, "latency", "p50_ns"), Target(2, at_most=True)),
        Rival("UCX, shared memory", lambda: ucx("sm,self", "tag_lat", 64, 500_000).p50_ns),
        Rival("busy-polled TCP", sockperf_latency_ns),
    ]
    ours = partial(build.perf, "send-lat -s 64 -D 0.5", "p50_ns")
    return compare("64 B RC SEND, median latency in ns", ours, rivals, rounds)


def rate(build: Build, rounds: int) -> Iterator[str]:
    rivals = [
        Rival("bare memif", partial(build.floor, "rate", "mmsg_s"), Target(0.2)),
        Rival("UCX, shared memory", lambda: ucx("sm,self", "tag_bw", 64, 4_000_000).mmsg_s),
    ]
    ours = partial(build.perf, "send-bw -s 64 -D 0.7", "mmsg_s")
    return compare("64 B RC SEND, Mmsg/s", ours, rivals, rounds)


def bandwidth(build: Build, rounds: int) -> Iterator[str]:
    rivals = [
        Rival("bare memif, copy and CRC", partial(build.floor, "bandwidth", "gbit_s"), Target(0.6)),
        Rival("UCX, TCP", lambda: ucx("tcp", "tag_bw", 65536, 25_000).gbit_s),
    ]
    ours = partial(build.perf, "write-bw -s 64KiB -m 4096 -D 0.7", "gbit_s")
    return compare("64 KiB RC WRITE, MTU 4096, Gbit/s", ours, rivals, rounds)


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


def sections(build: Build, rounds: int) -> dict[str, Section]:
    return {
        "instructions": partial(instructions.table, build),
        "latency": partial(latency, build, rounds),
        "rate": partial(rate, build, rounds),
        "bandwidth": partial(bandwidth, build, rounds),
        "workers": partial(workers.tables, build, rounds),
        "verbs": partial(verbs.tables, build, rounds),
        "extended": partial(extended.tables, build, rounds),
        "nvmf": partial(nvmf.tables, build, rounds),
        "smc": partial(smc.tables, build, rounds),
        "shell": partial(shell.table, build, rounds),
        "overheads": partial(overheads, build),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    known = ", ".join(sections(Build(Path()), 0))
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only some of: {known}")
    parser.add_argument("--rounds", type=int, default=5, help="of each comparison (default: 5)")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[2] / "build")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    available = sections(Build(arguments.build), arguments.rounds)
    if unknown := [name for name in arguments.names if name not in available]:
        parser.error(f"there is no benchmark {unknown[0]}; the names are {known}")

    status = 0
    for name in arguments.names or available:
        try:
            for line in available[name]():
                print(line, flush=True)
        except FailedError as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            status = 1
        print()
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("interrupted")
