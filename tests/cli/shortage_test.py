"""Under a limit of the process, each program runs, or names that limit and ends with status 1."""

import os
import resource
import subprocess
from collections.abc import Iterable

from shells import BUILD, CLI, PATIENCE_S, RefusedError, ShellTest, main

PROGRAMS = (
    "manaq-cli --auto-start --script /dev/null",
    "manaq-perf send-lat -n 10",
    "manaq-nvmf perf -D 0.01",
    "manaq-smc perf -D 0.01 --no-fallback",
)
MIB = 1024  # as `ulimit -v` counts


class Shortage(ShellTest):
    def statuses(self, words: str, limit: str, values: Iterable[int]) -> set[int]:
        found = set()
        for value in values:
            done = subprocess.run(
                ["sh", "-c", f'ulimit {limit} {value}; exec "$0"/{words}', BUILD],
                capture_output=True,
                text=True,
                env=self.environment,
                cwd=self.folder,
                timeout=PATIENCE_S,
                check=False,
            )
            case = f"ulimit {limit} {value}; {words}\n{done.stderr}"
            self.assertIn(done.returncode, (0, 1), case)
            if done.returncode != 0:
                self.assertIn(f"`ulimit {limit}`", done.stderr, case)
            found.add(done.returncode)
        return found

    def require_no_sanitizer(self) -> None:
        if b"libasan" in subprocess.check_output(["ldd", CLI]):
            self.skipTest("a sanitizer needs descriptors and address space of its own")

    def test_descriptors(self) -> None:
        self.require_no_sanitizer()
        for words in PROGRAMS:
            self.assertEqual(self.statuses(words, "-n", (8, 29, 42, 64)), {0, 1}, words)

    def test_file_size(self) -> None:
        for words in PROGRAMS:
            self.assertIn(0, self.statuses(words, "-f", (100, 200_000)), words)
        capture = f"{PROGRAMS[0]} --set port.kind=none --set adapter.pcap=capture"
        self.assertEqual(self.statuses(capture, "-f", (0, 10)), {0, 1})

    def test_address_space_for_dpdk_and_for_stacks(self) -> None:
        self.require_no_sanitizer()
        shell = "manaq-cli --script /dev/null --set port.kind=none --set workers.count=128"
        self.assertEqual(self.statuses(shell, "-v", (200 * MIB, 600 * MIB, 1600 * MIB)), {1})

    def test_a_shell_whose_memory_runs_out_ends(self) -> None:
        self.require_no_sanitizer()
        shell = self.shell()
        shell("start")
        resource.prlimit(shell.process.pid, resource.RLIMIT_AS, (os.sysconf("SC_PAGE_SIZE"),) * 2)
        with self.assertRaisesRegex(RefusedError, "`ulimit -v`"):
            shell("create pair")
        self.assertEqual(shell.process.wait(PATIENCE_S), 1)


if __name__ == "__main__":
    main()
