"""Counts the driver's instructions per post and per completion, beside the vendor provider's.

A figure is callgrind's Ir from the entry of a call to its return: that of 1152 rounds less that
of 128, divided by 1024 rounds of 32 requests. The vendor's figures were counted the same way on
rdma-core's providers/mana at 691953d8d (x86-64, gcc 12.2, -O2), on in-memory queues.

What the C API adds to a call is counted on a software adapter, from the entry of the C function to
its return, less the C++ method that it calls. It is set against the driver's cheapest such call.
"""

import json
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


class CCall(NamedTuple):
    function: str
    method: str
    case: str  # of CASES, with one call a request


C_CALLS = (
    CCall("manaq_post_send", "QueuePair::post_send", "post_send/1"),
    CCall("manaq_post_recv", "QueuePair::post_recv", "post_recv/1"),
    CCall("manaq_poll", "CompletionQueue::poll", "poll_empty/32"),
)


def callgrind(toggles: list[str], program: list[str]) -> tuple[int, str]:
    """The instructions that run inside an odd number of those functions, and the output."""
    with tempfile.TemporaryDirectory() as folder:
        command = [
            "valgrind",
            "--tool=callgrind",
            "--collect-atstart=no",
            *(f"--toggle-collect={function}" for function in toggles),
            f"--callgrind-out-file={folder}/out",
            *program,
        ]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    collected = re.search(r"Collected : ([1-9]\d*)", result.stderr)
    if result.returncode != 0 or collected is None:
        raise FailedError(f"callgrind counted nothing for {' '.join(program)}:\n{result.stderr}")
    return int(collected[1]), result.stdout


def count(bench: str, case: Case, rounds: int) -> int:
    """The instructions that the case's entry function executes in so many rounds."""
    call = case.name.split("/")[0]
    entry = "entry_poll" if call.startswith("poll") else f"entry_{call}"
    return callgrind([f"manaq::test::{entry}(*"], [bench, "--rounds", case.name, str(rounds)])[0]


def per_request(bench: str, case: Case) -> float:
    extra = count(bench, case, MANY_ROUNDS) - count(bench, case, FEW_ROUNDS)
    return extra / ((MANY_ROUNDS - FEW_ROUNDS) * REQUESTS_PER_ROUND)


def added_by_c(program: str, call: CCall) -> float:
    # The connection manager never starts, so only the C function calls the method.
    instructions, output = callgrind([call.function, f"manaq::{call.method}(*"], [program])
    return instructions / int(json.loads(output)[call.function])


def c_table(build: Build) -> Iterator[str]:
    installed("valgrind")
    yield from heading("C call", "the driver's", "added by C", "ratio", "target")
    for call in C_CALLS:
        case = next(case for case in CASES if case.name == call.case)
        driver = per_request(build.path("tests/bench/driver_bench"), case)
        added = added_by_c(build.path("tests/bench/c_calls"), call)
        ratio = (driver + added) / driver
        yield row(
            *(f"`{call.function}`", f"{driver:.1f}", f"{added:.1f}", f"{ratio:.2f}"),
            Target(1.1, at_most=True).judge(ratio),
        )


def table(build: Build) -> Iterator[str]:
    installed("valgrind")
    bench = build.path("tests/bench/driver_bench")
    yield from heading(
        *("call", "batch or array", "signalled", "CQEs per 32", "per"),
        *("manaq", "vendor", "ratio", "target"),
    )
    for case in CASES:
        ours = per_request(bench, case)
        call, size = case.name.split("/")[:2]
        batched = int(size) == REQUESTS_PER_ROUND and case.per != "call"
        ratio = ours / case.vendor
        yield row(
            *(call, size, case.signalled, case.cqes, case.per),
            *(f"{ours:.1f}", str(case.vendor), f"{ratio:.2f}"),
            Target(0.33 if batched else 0.5, at_most=True).judge(ratio),
        )
    yield ""
    yield from c_table(build)
