"""Counts the driver's instructions per post and per completion, beside the vendor provider's.

A figure is callgrind's Ir from the entry of a call to its return: that of 1152 rounds less that
of 128, divided by 1024 rounds of 32 requests. The vendor's figures were counted the same way on
rdma-core's providers/mana at 691953d8d (x86-64, gcc 12.2, -O2), on in-memory queues.
"""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from probes import Build, FailedError, installed
from tables import Target, heading, row

FEW_ROUNDS = 128
MANY_ROUNDS = 1152
REQUESTS_PER_ROUND = 32


class Case(NamedTuple):
    name: str  # as in driver_bench.cpp: the call, then the batch or array size
    signalled: str
    cqes: str
    per: str
    vendor: int


CASES = (
    Case("post_send/1", "all", "", "request", 335),
    Case("post_send/32", "all", "", "request", 269),
    Case("post_send/1/unsignalled", "1 in 32", "", "request", 338),
    Case("post_send/32/unsignalled", "1 in 32", "", "request", 272),
    # The provider has only variable-size WQEs, so these stand beside those.
    Case("post_send/1/fixed", "all", "", "request, fixed-size WQE", 335),
    Case("post_send/32/fixed", "all", "", "request, fixed-size WQE", 269),
    Case("post_recv/1", "", "", "request", 207),
    Case("post_recv/32", "", "", "request", 126),
    Case("poll_send/1", "all", "32", "completion", 303),
    Case("poll_send/32", "all", "32", "completion", 245),
    Case("poll_send/1/one_cqe", "all", "1", "completion", 271),
    Case("poll_send/32/one_cqe", "all", "1", "completion", 87),
    Case("poll_send/1/unsignalled", "1 in 32", "1", "request", 50),
    Case("poll_send/32/unsignalled", "1 in 32", "1", "request", 50),
    Case("poll_recv/1", "", "32", "completion", 226),
    Case("poll_recv/32", "", "32", "completion", 150),
    Case("poll_empty/32", "", "", "call", 91),
    # Through mana_ib, only the doorbell differs.
    Case("post_send/1/kernel", "all", "", "request, kernel's page", 335),
    Case("post_send/32/kernel", "all", "", "request, kernel's page", 269),
    Case("post_recv/1/kernel", "", "", "request, kernel's page", 207),
    Case("poll_send/1/kernel", "all", "32", "completion, kernel's page", 303),
)


def count(bench: str, case: Case, rounds: int) -> int:
    """The instructions that the case's entry function executes in so many rounds."""
    call = case.name.split("/")[0]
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
            case.name,
            str(rounds),
        ]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    collected = re.search(r"Collected : ([1-9]\d*)", result.stderr)
    if result.returncode != 0 or collected is None:
        raise FailedError(f"callgrind counted nothing for {case.name}:\n{result.stderr}")
    return int(collected[1])


def table(build: Build) -> Iterator[str]:
    installed("valgrind")
    bench = build.path("tests/bench/driver_bench")
    yield from heading(
        *("call", "batch or array", "signalled", "CQEs per 32", "per"),
        *("manaq", "vendor", "ratio", "target"),
    )
    for case in CASES:
        extra = count(bench, case, MANY_ROUNDS) - count(bench, case, FEW_ROUNDS)
        ours = extra / ((MANY_ROUNDS - FEW_ROUNDS) * REQUESTS_PER_ROUND)
        call, size = case.name.split("/")[:2]
        batched = int(size) == REQUESTS_PER_ROUND and case.per != "call"
        ratio = ours / case.vendor
        yield row(
            *(call, size, case.signalled, case.cqes, case.per),
            *(f"{ours:.1f}", str(case.vendor), f"{ratio:.2f}"),
            Target(0.33 if batched else 0.5, at_most=True).judge(ratio),
        )
