"""The time and the memory of a job, and of one that is ten times as large.

Each job runs with 1, 1 + N and 1 + 10 N things, and the median of the first is subtracted from the
others'. Otherwise a fixed cost would make the smaller job look dear, and hide what grows too fast.
"""

import contextlib
import mmap
import os
import select
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import network
from probes import TIME_LIMIT_S, Build, FailedError, numbers, on_cpus, two_cpus
from tables import Target, digits_for, heading, row

FACTOR = 10
TARGET = Target(12, at_most=True)
SERVER = "192.0.2.1"
PROCESSES = 6
MOST_BYTES = 1280 << 20  # of any job


def touch_free_memory() -> None:
    """A hypervisor takes back pages that have been free for seconds, and their next use then costs
    six times as much. The smaller job would fit into those that have just been freed.
    """
    with mmap.mmap(-1, MOST_BYTES, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(MOST_BYTES // mmap.PAGESIZE)


class Program:
    """A growth_bench, which answers each line with one of its own when it has taken a step."""

    def __init__(self, command: Sequence[str], stack: contextlib.ExitStack) -> None:
        self.log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        pipe = subprocess.PIPE
        self.process = stack.enter_context(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self.log, bufsize=0)
        )
        stack.callback(self.process.kill)

    def wait(self) -> None:
        output = self.process.stdout
        if output and select.select([output], [], [], TIME_LIMIT_S)[0] and output.read(1):
            return
        self.log.seek(0)
        raise FailedError(f"{self.process.args!r} has not ended its step:\n{self.log.read()}")

    def step(self) -> None:
        if self.process.stdin:
            with contextlib.suppress(BrokenPipeError):  # `wait` gives the cause
                self.process.stdin.write(b"\n")
        self.wait()

    def kib(self) -> float:
        """Its own pages, its share of the link's, and its page tables."""
        folder = Path(f"/proc/{self.process.pid}")
        text = (folder / "smaps_rollup").read_text() + (folder / "status").read_text()
        return sum(numbers(r"^(?:Pss_Anon|Pss_Shmem|VmPTE):\s+(\d+)", text))


@dataclass(frozen=True)
class Cost:
    ms: float
    mib: float  # of all the job's processes, after the step


class Run:
    """The processes of one job, on a link of their own."""

    def __init__(self, build: Build, stack: contextlib.ExitStack) -> None:
        self.command = on_cpus(two_cpus(), build.path("tests/bench/growth_bench"))
        self.stack = stack
        self.programs: list[Program] = []

    def start(self, words: str, host: network.Host | None = None) -> Program:
        """The first on the local link gets the address `SERVER`."""
        link = (f"--set=port.socket=manaq-bench-{os.getpid()}", "--set=device.addresses=auto")
        command = [*self.command, *words.split(), *(network.UDP if host else link)]
        program = Program(host.command(*command) if host else command, self.stack)
        program.wait()
        self.programs.append(program)
        return program

    def measure(self, step: Callable[[], None]) -> Cost:
        touch_free_memory()
        start = time.monotonic()
        step()
        ms = (time.monotonic() - start) * 1e3
        return Cost(ms, sum(program.kib() for program in self.programs) / 1024)


def step_each(programs: Iterable[Program]) -> None:
    for program in programs:
        program.step()


def processes(run: Run, count: int) -> list[Cost]:
    """They start inside the step, because that is when they join the link."""
    run.start("server")
    clients = (run.start(f"connections {SERVER} 1") for _ in range(count))
    return [run.measure(partial(step_each, clients))]


def udp_hosts(hosts: Sequence[network.Host], run: Run, count: int) -> list[Cost]:
    server, *others = hosts[: 1 + count]
    run.start("server", server)
    clients = [run.start(f"connections {server.ipv4} 1", host) for host in others]
    return [run.measure(partial(step_each, clients))]


def queue_pairs(run: Run, count: int) -> list[Cost]:
    program = run.start(f"qps {count}")
    return [run.measure(program.step), run.measure(program.step)]


def connections(run: Run, count: int) -> list[Cost]:
    run.start("server")
    client = run.start(f"connections {SERVER} {count}")
    return [run.measure(client.step), run.measure(client.step)]


def nvmf_hosts(run: Run, count: int) -> list[Cost]:
    run.start(f"target {count} 1 1").step()
    hosts = run.start(f"hosts {SERVER} {count} 1")
    return [run.measure(hosts.step), run.measure(hosts.step)]


def namespaces(run: Run, count: int) -> list[Cost]:
    target = run.start(f"target 10 10 {count}")
    costs = [run.measure(target.step), run.measure(target.step)]
    return [*costs, run.measure(run.start(f"hosts {SERVER} 10 {count}").step)]


def subsystems(run: Run, count: int) -> list[Cost]:
    target = run.start(f"target 1 {count} 1")
    return [run.measure(target.step), run.measure(target.step)]


@dataclass(frozen=True)
class Job:
    what: str
    size: int
    take: Callable[[Run, int], list[Cost]]
    # The first makes the things, so only its memory is shown.
    steps: tuple[str, ...]
    repeats: int = 1  # of each round, for steps of a few milliseconds


def cells(small: float, large: float) -> tuple[str, float]:
    """The two figures, and their ratio."""
    if small <= 0:
        raise FailedError("the smaller job has cost no more than the fixed cost; try more rounds")
    return f"{small:,.{digits_for(small)}f} and {large:,.{digits_for(large)}f}", large / small


def rows(build: Build, job: Job, rounds: int) -> Iterator[str]:
    sizes = (1, 1 + job.size, 1 + FACTOR * job.size)
    taken: dict[int, list[list[Cost]]] = {size: [] for size in sizes}
    for size in sizes * rounds * job.repeats:
        with contextlib.ExitStack() as stack:
            taken[size].append(job.take(Run(build, stack), size))

    def growth(step: int, field: str) -> tuple[str, float]:
        fixed, small, large = (
            statistics.median(getattr(costs[step], field) for costs in taken[size])
            for size in sizes
        )
        return cells(small - fixed, large - fixed)

    for step, name in enumerate(job.steps):
        times, time_ratio = growth(step, "ms")
        if step == 0:
            memory, memory_ratio = growth(step, "mib")
            title = f"{job.size:,} and {FACTOR * job.size:,} {job.what}: {name}"
            judged = TARGET.judge(max(time_ratio, memory_ratio))
            yield row(title, times, f"{time_ratio:.1f}", memory, f"{memory_ratio:.1f}", judged)
        else:
            yield row(f"… {name}", times, f"{time_ratio:.1f}", "", "", TARGET.judge(time_ratio))


def table(build: Build, rounds: int) -> Iterator[str]:
    yield from heading("ten times as many", "ms", "ratio", "MiB", "ratio", "target")
    for job in (
        Job("processes", PROCESSES, processes, ("start, join the link and connect",)),
        Job("QPs", 1000, queue_pairs, ("create and connect", "destroy")),
        Job("connections", 500, connections, ("open, with a message", "close")),
        Job("NVMe-oF hosts", 100, nvmf_hosts, ("connect and read", "disconnect")),
        Job("namespaces in each of 10 subsystems", 100, namespaces, ("start", "reload", "list"), 3),
        Job("subsystems", 300, subsystems, ("start", "reload"), 3),
    ):
        yield from rows(build, job, rounds)
    what = "hosts on the UDP link"
    try:
        with network.star(2 + FACTOR * PROCESSES) as (_, hosts):
            job = Job(what, PROCESSES, partial(udp_hosts, hosts), ("connect to one",))
            yield from rows(build, job, rounds)
    except network.UnavailableError as reason:
        yield row(what, f"skipped: {reason}", "", "", "", "")
