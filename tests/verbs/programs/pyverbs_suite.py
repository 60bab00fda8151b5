"""Runs rdma-core's own tests, from Debian's python3-pyverbs, and prints how each ended as JSON.

Run it under manaq-run, with `verbs` or `cm`. The tests of `cm` fork a client and a server. A forked
child can open the device only if its parent has not, so their set-up, which opens it to find an
address, is replaced by one that names this machine.
"""

import gzip
import importlib
import json
import sys
import tempfile
import unittest
from collections.abc import Iterator
from pathlib import Path

PACKAGED = Path("/usr/share/doc/rdma-core/tests")
CM_MODULE = "tests.test_rdmacm"


def unpack(folder: Path) -> None:
    folder.mkdir()
    for path in PACKAGED.glob("*.py*"):
        text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        (folder / path.name.removesuffix(".gz")).write_bytes(text)


def cases_in(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for member in suite:
        yield from cases_in(member) if isinstance(member, unittest.TestSuite) else [member]


def without_opening_the_device(case: unittest.TestCase) -> None:
    vars(case).update(
        setUp=lambda: None,
        is_eth_and_has_roce_hw_bug=lambda: False,
        ip_addr="127.0.0.1",
        dev_name="manaq0",
    )


def is_of_cm(case: unittest.TestCase) -> bool:
    """Those of multicast ask the device first, and are then skipped."""
    return type(case).__module__ == CM_MODULE and "multicast" not in case.id()


def main(part: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        unpack(Path(scratch, "tests"))
        sys.path[:0] = [scratch, str(Path(scratch, "tests"))]
        sys.argv[1:] = []
        importlib.import_module("args_parser").parser.parse_args()
        everything = unittest.defaultTestLoader.loadTestsFromModule(
            importlib.import_module("tests")
        )
        cases = [case for case in cases_in(everything) if is_of_cm(case) == (part == "cm")]
        for case in cases:
            if type(case).__module__ == CM_MODULE:
                without_opening_the_device(case)
        outcomes = {case.id(): "passed" for case in cases}
        result = unittest.TestSuite(cases).run(unittest.TestResult())
    outcomes |= {case.id(): f"skipped: {reason}" for case, reason in result.skipped}
    outcomes |= {case.id(): f"failed: {trace}" for case, trace in result.failures + result.errors}
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
