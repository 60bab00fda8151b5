#!/usr/bin/python3
"""Counts the driver's instructions per post and per completion, beside the vendor provider's.

A figure is callgrind's Ir from the entry of a call to its return: that of 1152 rounds less that
of 128, divided by 1024 rounds of 32 requests. The vendor's figures were counted the same way on
rdma-core's providers/mana at 691953d8d (x86-64, gcc 12.2, -O2), on in-memory queues.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from probes import Build, FailedError

FEW_ROUNDS = 128
MANY_ROUNDS = 1152
REQUESTS_PER_ROUND = 32


class Row(NamedTuple):
    name: str  # as in driver_bench.cpp: the call, then the batch or array size
    signalled: str
    cqes: str
    per: str
    vendor: int


ROWS = (
    Row("post_send/1", "all", "", "request", 335),
    Row("post_send/32", "all", "", "request", 269),
    Row("post_send/1/unsignalled", "1 in 32", "", "request", 338),
    Row("post_send/32/unsignalled", "1 in 32", "", "request", 272),
    # The provider has only variable-size WQEs, so these stand beside those.
    Row("post_send/1/fixed", "all", "", "request, fixed-size WQE", 335),
    Row("post_send/32/fixed", "all", "", "request, fixed-size WQE", 269),
    Row("post_recv/1", "", "", "request", 207),
    Row("post_recv/32", "", "", "request", 126),
    Row("poll_send/1", "all", "32", "completion", 303),
    Row("poll_send/32", "all", "32", "completion", 245),
    Row("poll_send/1/one_cqe", "all", "1", "completion", 271),
    Row("poll_send/32/one_cqe", "all", "1", "completion", 87),
    Row("poll_send/1/unsignalled", "1 in 32", "1", "request", 50),
    Row("poll_send/32/unsignalled", "1 in 32", "1", "request", 50),
    Row("poll_recv/1", "", "32", "completion", 226),
    Row("poll_recv/32", "", "32", "completion", 150),
    Row("poll_empty/32", "", "", "call", 91),
)


def count(bench: str, row: Row, rounds: int) -> int:
    """The instructions that the row's entry function executes in so many rounds."""
    call = row.name.split("/")[0]
    entry = "entry_poll" if call.startswith("poll") else f"entry_{call}"
    with tempfile.TemporaryDirectory() as folder:
        command = [
            "valgrind",
            "--tool=callgrind",
            "--collect-atstart=no",
            f"--toggle-collect=manaq::test::{entry}(*",
            f"--callgrind-out-file={folder}/out",
            bench,
            "--rounds",
            row.name,
            str(rounds),
        ]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    collected = re.search(r"Collected : ([1-9]\d*)", result.stderr)
    if result.returncode != 0 or collected is None:
        raise FailedError(f"callgrind counted nothing for {row.name}:\n{result.stderr}")
    return int(collected[1])


def table(build: Build) -> Iterator[str]:
    """Every row, as Markdown."""
    if shutil.which("valgrind") is None:
        yield "instructions: skipped, because valgrind is not installed"
        return
    bench = build.path("tests/bench/driver_bench")
    yield "| call | batch or array | signalled | CQEs per 32 | per | manaq | vendor | ratio |"
    yield "| --- | ---: | --- | ---: | --- | ---: | ---: | ---: |"
    for row in ROWS:
        extra = count(bench, row, MANY_ROUNDS) - count(bench, row, FEW_ROUNDS)
        ours = extra / ((MANY_ROUNDS - FEW_ROUNDS) * REQUESTS_PER_ROUND)
        call, size = row.name.split("/")[:2]
        yield (
            f"| {call} | {size} | {row.signalled} | {row.cqes} | {row.per} "
            f"| {ours:.1f} | {row.vendor} | {ours / row.vendor:.2f} |"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[2] / "build")
    try:
        print(*table(Build(parser.parse_args().build)), sep="\n")
    except FailedError as error:
        print(f"instructions failed: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
