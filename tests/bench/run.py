#!/usr/bin/python3
"""Measures manaq beside its peers, and prints Markdown tables.

A machine's speed drifts, so each measurement alternates with what it is compared with, and the
ratio is the median of the rounds' ratios. Run nothing else meanwhile.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import extended
import growth
import headlines
import hosts
import instructions
import loss
import nvmf
import pages
import processes
import scale
import shell
import sleeping
import smc
import transport
import verbs
import workers
from probes import Build, FailedError, SkippedError

# Yields the lines of one table.
Section = Callable[[], Iterator[str]]


def sections(build: Build, rounds: int) -> dict[str, Section]:
    return {
        "instructions": partial(instructions.table, build),
        "latency": partial(transport.latency, build, rounds),
        "rate": partial(transport.rate, build, rounds),
        "bandwidth": partial(transport.bandwidth, build, rounds),
        "processes": partial(processes.tables, build, rounds),
        "sleeping": partial(sleeping.tables, build, rounds),
        "hosts": partial(hosts.tables, build, rounds),
        "scale": partial(scale.tables, build, rounds),
        "growth": partial(growth.table, build, rounds),
        "workers": partial(workers.tables, build, rounds),
        "verbs": partial(verbs.tables, build, rounds),
        "extended": partial(extended.tables, build, rounds),
        "loss": partial(loss.table, build, rounds),
        "nvmf": partial(nvmf.tables, build, rounds),
        "smc": partial(smc.tables, build, rounds),
        "shell": partial(shell.table, build, rounds),
        "overheads": partial(transport.overheads, build),
    }


def measure(name: str, section: Section, *, record: bool) -> bool:
    """Returns whether it went well. A section that does not end keeps its recorded tables."""
    try:
        lines = []
        for line in section():
            print(line, flush=True)
            lines.append(line)
        if record:
            pages.rewrite(headlines.FIGURES, name, lines)
            headlines.record()
    except SkippedError as reason:
        print(f"{name} skipped: {reason}", file=sys.stderr)
    except FailedError as error:
        print(f"{name} failed: {error}", file=sys.stderr)
        return False
    finally:
        print()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    known = ", ".join(sections(Build(Path()), 0))
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only some of: {known}")
    parser.add_argument("--rounds", type=int, default=5, help="of each comparison (default: 5)")
    parser.add_argument(
        "--record",
        action="store_true",
        help="also rewrite the tables in docs/performance.md, the chart and the README's figures",
    )
    parser.add_argument("--build", type=Path, default=headlines.ROOT / "build")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    available = sections(Build(arguments.build), arguments.rounds)
    if unknown := [name for name in arguments.names if name not in available]:
        parser.error(f"there is no benchmark {unknown[0]}; the names are {known}")

    names = arguments.names or available
    went_well = [measure(name, available[name], record=arguments.record) for name in names]
    return 0 if all(went_well) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("interrupted")
