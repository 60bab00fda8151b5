"""Takes one figure from one program. Every connection stays on 127.0.0.1."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

LOOPBACK = "127.0.0.1"
TIME_LIMIT_S = 120


class SkippedError(Exception):
    """A figure cannot be taken on this machine."""


class FailedError(Exception):
    """A program failed."""


def installed(program: str) -> str:
    path = shutil.which(program)
    if path is None:
        raise SkippedError(f"{program} is not installed")
    return path


def two_cpus() -> tuple[int, int]:
    """The two that manaq-perf picks: on different cores, if there are any."""

    def siblings(cpu: int) -> str:
        path = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/core_cpus_list")
        return path.read_text() if path.exists() else str(cpu)

    first, *rest = sorted(os.sched_getaffinity(0))
    if not rest:
        raise SkippedError("it needs two CPUs")
    return first, next((cpu for cpu in rest if siblings(cpu) != siblings(first)), rest[-1])


def on_cpus(cpus: Sequence[int], *words: str) -> list[str]:
    return [installed("taskset"), "-c", ",".join(map(str, cpus)), *words]


def run(
    command: Sequence[str], environment: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    try:
        done = subprocess.run(
            command,
            env={**os.environ, **(environment or {})},
            capture_output=True,
            text=True,
            timeout=TIME_LIMIT_S,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise FailedError(str(error)) from error
    if done.returncode != 0:
        raise FailedError(
            f"`{' '.join(command)}` exited with {done.returncode}:\n{done.stderr or done.stdout}"
        )
    return done


def numbers(pattern: str, text: str) -> list[float]:
    found = [float(number) for number in re.findall(pattern, text, re.MULTILINE)]
    if not found:
        raise FailedError(f"found no `{pattern}` in:\n{text}")
    return found


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def serving(command: Sequence[str], port: int, environment: Mapping[str, str]) -> Iterator[None]:
    """Runs a server for as long as the block lasts."""
    listening = re.compile(rf":{port:04X} 0+:0000 0A ")
    with subprocess.Popen(
        command, env={**os.environ, **environment}, stdout=subprocess.DEVNULL
    ) as server:
        try:
            deadline = time.monotonic() + TIME_LIMIT_S
            while not any(listening.search(t.read_text()) for t in Path("/proc/net").glob("tcp*")):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise FailedError(f"`{' '.join(command)}` did not start to listen")
                time.sleep(0.01)
            yield
        finally:
            server.kill()


@dataclass(frozen=True)
class Build:
    """Our own programs."""

    folder: Path

    def path(self, name: str) -> str:
        path = self.folder.resolve() / name
        if not path.exists():
            raise FailedError(f"{path} is missing: build it with `ninja -C {self.folder} bench`")
        return str(path)

    def figure(self, program: str, field: str, *words: str) -> float:
        """From a program that prints one line of JSON."""
        command = on_cpus(two_cpus(), self.path(program), *words)
        return float(json.loads(run(command).stdout)[field])

    def perf_command(self, arguments: str) -> list[str]:
        return on_cpus(two_cpus(), self.path("manaq-perf"), *arguments.split(), "--json")

    def perf_figures(self, arguments: str) -> dict[str, float]:
        line = json.loads(run(self.perf_command(arguments)).stdout)
        return {**line, **{f"{name}_ns": value for name, value in line["latency_ns"].items()}}

    def perf(self, arguments: str, field: str) -> float:
        return float(self.perf_figures(arguments)[field])

    def verbs_command(self, program: str, arguments: str) -> list[str]:
        link = f"port.socket=manaq-bench-{os.getpid()}"
        return [self.path("manaq-run"), "--set", link, installed(program), *arguments.split()]

    def allocations(self, arguments: str) -> float:
        """Of both ends, from start to exit."""
        counter = {"LD_PRELOAD": self.path("tests/bench/count_allocations.so")}
        return sum(
            numbers(r"^allocations: (\d+)", run(self.perf_command(arguments), counter).stderr)
        )

    def system_calls(self, arguments: str) -> float:
        """Of the threads that post and poll, at both ends. The others wake by the clock."""
        strace = [installed("strace"), "-f", "-qq", "-esignal=none"]
        try:
            run([*strace, "true"])
        except FailedError as error:
            raise SkippedError("strace may not trace here") from error
        trace = run([*strace, *self.perf_command(arguments)]).stderr
        calls = re.findall(r"^\[pid +(\d+)\] (\w+)\(", trace, re.MULTILINE)
        # They are the two that have had the control socket's signal sent to them.
        pollers = set(re.findall(r"F_OWNER_TID, pid=(\d+)", trace))
        if len(pollers) != 2:  # noqa: PLR2004
            raise FailedError(f"found {len(pollers)} polling threads in:\n{trace[-2000:]}")
        return sum(thread in pollers for thread, _ in calls)


def tcp_latency_ns(cpus: tuple[int, int], *options: str) -> float:
    """The median half round trip of 64 bytes, over kernel TCP."""
    sockperf = installed("sockperf")
    port = free_port()
    common = ["--tcp", *options, "-i", LOOPBACK, "-p", str(port)]
    with serving(on_cpus(cpus[1:], sockperf, "server", *common), port, {}):
        done = run(on_cpus(cpus[:1], sockperf, "ping-pong", *common, "-m", "64", "-t", "1"))
    return numbers(r"percentile 50\.000 = +([\d.]+)", done.stdout)[0] * 1e3


def polled_tcp_latency_ns() -> float:
    return tcp_latency_ns(two_cpus(), "--nonblocked")


@dataclass(frozen=True)
class UcxFigures:
    p50_ns: float
    mmsg_s: float
    gbit_s: float


def ucx(transports: str, test: str, size: int, count: int) -> UcxFigures:
    environment = {"UCX_TLS": transports, "UCX_NET_DEVICES": "lo", "UCX_WARN_UNUSED_ENV_VARS": "n"}
    return ucx_perftest([installed("ucx_perftest")], environment, test, size, count)


def ucx_perftest(
    command: Sequence[str], environment: Mapping[str, str], test: str, size: int, count: int
) -> UcxFigures:
    first, second = two_cpus()
    port = free_port()
    common = [
        "-p",
        str(port),
        "-t",
        test,
        "-s",
        str(size),
        "-n",
        str(count),
        "-w",
        str(count // 10),
    ]
    with serving([*command, *common, "-c", str(second)], port, environment):
        done = run([*command, LOOPBACK, *common, "-c", str(first), "-f", "-v"], environment)
    return ucx_figures(done.stdout, size)


def ucx_figures(output: str, size: int) -> UcxFigures:
    # The columns: iterations; latency (median, average, overall); MB/s and messages a second
    # (average, overall).
    p50_us = numbers(r"^ *\d+, *([\d.]+),", output)[-1]
    rate = numbers(r"^ *\d+,.*, *([\d.]+)$", output)[-1]
    return UcxFigures(p50_ns=p50_us * 1e3, mmsg_s=rate / 1e6, gbit_s=rate * size * 8 / 1e9)
