"""Programs that sleep or share a CPU, beside blocking TCP; and how often idle ones wake."""

import json
import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from probes import (
    LOOPBACK,
    Build,
    FailedError,
    free_port,
    numbers,
    on_cpus,
    run,
    serving,
    tcp_latency_ns,
    two_cpus,
)
from tables import Rival, Target, compare, heading, row

SETTLING_S = 1.5
WATCHED_S = 2


def tcp_round_trip_us(cpus: tuple[int, int]) -> float:
    return 2 * tcp_latency_ns(cpus) / 1e3


def pingpong_us(build: Build) -> float:
    first, second = two_cpus()
    port = free_port()
    command = build.verbs_command("ibv_rc_pingpong", f"-g 0 -e -s 64 -n 20000 -p {port}")
    with serving(on_cpus([second], *command), port, {}):
        done = run(on_cpus([first], *command, LOOPBACK))
    return numbers(r"([\d.]+) usec/iter", done.stdout)[0]


def waking(build: Build, rounds: int) -> Iterator[str]:
    def after_a_pause_us(test: str) -> float:
        return build.figure("tests/bench/workers_bench", "p50_ns", test) / 1e3

    target = Target(1.5, at_most=True)
    tcp = Rival("blocking TCP", partial(after_a_pause_us, "wake-tcp"), target)
    title = "workers that have slept for 2 ms, round trip in µs"
    yield from compare(title, partial(after_a_pause_us, "wake"), [tcp], rounds)
    yield ""
    tcp = Rival("blocking TCP", partial(tcp_round_trip_us, two_cpus()), target)
    title = "`ibv_rc_pingpong -e`, round trip in µs"
    yield from compare(title, partial(pingpong_us, build), [tcp], rounds)


def on_one_cpu(build: Build, rounds: int) -> Iterator[str]:
    cpu = two_cpus()[0]

    def p50_us(program: str, arguments: str, trips: int) -> float:
        command = on_cpus([cpu], build.path(program), "perf", "--json", *arguments.split())
        return trips * float(json.loads(run(command).stdout)["latency_ns"]["p50"]) / 1e3

    tcp = Rival("blocking TCP", partial(tcp_round_trip_us, (cpu, cpu)), Target(2, at_most=True))
    for title, ours in (
        (
            "NVMe-oF 4 KiB read",
            partial(p50_us, "manaq-nvmf", "-D 0.5 --size 16M --bs 4k --iodepth 1", 1),
        ),
        ("64 B on an SMC-R stream", partial(p50_us, "manaq-smc", "-D 0.5 --no-fallback", 2)),
    ):
        yield from compare(f"{title}, both ends on one CPU, round trip in µs", ours, [tcp], rounds)
        yield ""


def switches(pid: int) -> float:
    """How often any of its threads has left a CPU."""
    statuses = (path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status"))
    return sum(sum(numbers(r"ctxt_switches:\s+(\d+)", status)) for status in statuses)


def own_mib(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return sum(numbers(r"Rss(?:Anon|Shmem):\s+(\d+)", status)) / 1024


def idle_costs(command: Sequence[str], script: str) -> tuple[float, float]:
    """Its wake-ups a second, and its own memory."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet) as process:
        try:
            if process.stdin is not None:
                process.stdin.write(script.encode())
                process.stdin.flush()
            time.sleep(SETTLING_S)
            before = switches(process.pid)
            time.sleep(WATCHED_S)
            if process.poll() is not None:
                raise FailedError(f"`{' '.join(command)}` exited with {process.returncode}")
            return (switches(process.pid) - before) / WATCHED_S, own_mib(process.pid)
        finally:
            process.kill()


def idle(build: Build) -> Iterator[str]:
    link = ("--set", f"port.socket=manaq-bench-{os.getpid()}")
    yield from heading(
        "idle and listening",
        "wake-ups a second, of all threads",
        "target",
        "`RssAnon` and `RssShmem`, MiB",
        "target",
    )
    for name, command, script in (
        ("`manaq-nvmf target`", [build.path("manaq-nvmf"), "target", "--ram", "1MiB", *link], ""),
        ("`manaq-cli`", [build.path("manaq-cli"), *link], "listen 7471\n"),
        ("`rping -s`", build.verbs_command("rping", "-s"), ""),
    ):
        rate, mib = idle_costs(command, script)
        yield row(
            name,
            f"{rate:.1f}",
            Target(10, at_most=True).judge(rate),
            f"{mib:.1f}",
            Target(15, at_most=True).judge(mib),
        )


def tables(build: Build, rounds: int) -> Iterator[str]:
    yield from waking(build, rounds)
    yield ""
    yield from on_one_cpu(build, rounds)
    yield from idle(build)
