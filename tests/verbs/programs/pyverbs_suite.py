"""Runs rdma-core's own tests, from Debian's python3-pyverbs, and prints how each ended as JSON.

Run it under manaq-run. The tests of the connection manager look for an interface of the kernel's
with the device's address, and are given 127.0.0.1 instead.
"""

import gc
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


def on_loopback(case: unittest.TestCase) -> None:
    def with_address() -> None:
        importlib.import_module("tests.base").RDMATestCase.setUp(case)
        vars(case).update(ip_addr="127.0.0.1")

    vars(case).update(setUp=with_address)


def without_netlink() -> None:
    """Given a port, newer releases run `rdma link`, which fails on a kernel that has no RDMA."""
    base = importlib.import_module("tests.base").RDMATestCase
    from_sysfs = base.get_net_name
    base.get_net_name = staticmethod(lambda device, _port=None: from_sysfs(device))


def main() -> None:
    # Collecting a cycle, pyverbs may close a context first and destroy its objects after it.
    gc.disable()
    with tempfile.TemporaryDirectory() as scratch:
        unpack(Path(scratch, "tests"))
        sys.path[:0] = [scratch, str(Path(scratch, "tests"))]
        sys.argv[1:] = []
        importlib.import_module("args_parser").parser.parse_args()
        everything = unittest.defaultTestLoader.loadTestsFromModule(
            importlib.import_module("tests")
        )
        without_netlink()
        cases = list(cases_in(everything))
        for case in cases:
            if type(case).__module__ == CM_MODULE:
                on_loopback(case)
        outcomes = {case.id(): "passed" for case in cases}
        result = unittest.TestSuite(cases).run(unittest.TestResult())
    outcomes |= {case.id(): f"skipped: {reason}" for case, reason in result.skipped}
    outcomes |= {case.id(): f"failed: {trace}" for case, trace in result.failures + result.errors}
    print(json.dumps(outcomes))
    gc.freeze()  # Python would collect at its exit all the same.


if __name__ == "__main__":
    main()
