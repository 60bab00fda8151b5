"""manaq-nvmf beside the bare transport, and beside local fio and qemu-nbd on the same file.

The initiator's buffers are registered once, and not for each command.
"""

import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from probes import TIME_LIMIT_S, Build, FailedError, SkippedError, installed, on_cpus, run, two_cpus
from tables import Rival, Target, compare, figure, heading, row

FILE_MIB = 256
HOSTS = 16


def measure(build: Build, load: str, field: str, *more: str) -> float:
    command = on_cpus(two_cpus(), build.path("manaq-nvmf"), "perf", "--json", "-D", "0.7")
    line = json.loads(run([*command, *load.split(), *more]).stdout)
    return float({**line, "p50_ns": line["latency_ns"]["p50"]}[field])


def fio_iops(path: Path, load: str) -> float:
    """On the CPU that the target has."""
    command = [
        *(installed("fio"), "--name=local", "--filename=" + str(path).replace(":", r"\:")),
        *("--ioengine=io_uring", "--direct=1", "--time_based", "--runtime=700ms", "--norandommap"),
        *("--output-format=json", *load.split()),
    ]
    try:
        job = json.loads(run(on_cpus(two_cpus()[1:], *command)).stdout)["jobs"][0]
    except FailedError as error:
        raise SkippedError("fio cannot use io_uring and O_DIRECT here") from error
    return float(job["read"]["iops"] + job["write"]["iops"])


@contextlib.contextmanager
def running(
    command: list[str], is_ready: Callable[[str], bool], cpus: tuple[int, ...] | None = None
) -> Iterator[int]:
    """Runs a server while the block lasts, and gives its id. `is_ready` gets its log so far."""
    with (
        tempfile.NamedTemporaryFile("w") as log,
        subprocess.Popen(on_cpus(cpus or two_cpus(), *command), stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + TIME_LIMIT_S
            while not is_ready(text := Path(log.name).read_text()):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise FailedError(f"`{' '.join(command)}` did not start to listen:\n{text}")
                time.sleep(0.01)
            yield server.pid
        finally:
            server.terminate()


def fio_nbd_iops(socket: Path, load: str) -> float:
    command = [
        *(installed("fio"), "--name=nbd", "--ioengine=nbd", f"--uri=nbd+unix:///?socket={socket}"),
        *("--time_based", "--runtime=700ms", "--norandommap", "--output-format=json"),
    ]
    output = run(on_cpus(two_cpus(), *command, *load.split())).stdout
    job = json.loads(output[output.index("{") :])["jobs"][0]  # the engine prints a line first
    return float(job["read"]["iops"] + job["write"]["iops"])


def our_nbd_iops(build: Build, path: Path, load: str) -> float:
    """fio, the front end and the target share the two CPUs."""
    program = [build.path("manaq-nvmf"), "--set", f"port.socket=manaq-bench-{os.getpid()}"]
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        socket = Path(folder) / "nbd"
        front_end = [*program, "nbd", "--socket", str(socket), "--connect", "192.0.2.1"]
        with (
            running([*program, "target", "--file", str(path)], lambda log: "listening" in log),
            running(front_end, lambda log: "listening" in log),
        ):
            return fio_nbd_iops(socket, load)


def qemu_nbd_iops(path: Path, load: str) -> float:
    """With O_DIRECT and io_uring, as the target has."""
    with tempfile.TemporaryDirectory() as folder:
        socket, pid_file = Path(folder) / "nbd", Path(folder) / "pid"
        command = [
            *(installed("qemu-nbd"), "--format=raw", "--cache=none", "--aio=io_uring"),
            *("--persistent", f"--socket={socket}", f"--pid-file={pid_file}", str(path)),
        ]
        try:
            with running(command, lambda _: pid_file.exists()):
                return fio_nbd_iops(socket, load)
        except FailedError as error:
            raise SkippedError("qemu-nbd cannot use io_uring and O_DIRECT here") from error


def in_ram(build: Build, rounds: int) -> Iterator[str]:
    """manaq-perf's buffers stay in the cache. So do the last load's, for comparison."""
    for load, field, bare, target in (
        ("--size 16M --bs 4k --iodepth 32", "gbit_s", "write-bw -s 4096", Target(0.6)),
        ("--size 16M --bs 128k --iodepth 32", "gbit_s", "write-bw -s 128KiB", Target(0.85)),
        ("--size 16M --bs 4k --iodepth 1", "p50_ns", "read-lat -s 4096", Target(1.6, at_most=True)),
        ("--size 128k --bs 4k --iodepth 32", "gbit_s", "write-bw -s 4096", None),
    ):
        rival = Rival(f"`{bare}`", partial(build.perf, f"{bare} -D 0.7", field), target)
        unit = "Gbit/s" if field == "gbit_s" else "median latency in ns"
        title = f"NVMe-oF random reads of RAM, `{load}`, {unit}"
        yield from compare(title, partial(measure, build, load, field), [rival], rounds)
        yield ""
    yield from many_hosts(build, rounds, is_apart=True)
    yield ""
    yield from many_hosts(build, rounds, is_apart=False)


def target_metric(build: Build, target: int, name: str) -> list[float]:
    text = run([build.path("manaq-cli"), "--attach", str(target), "--metrics"]).stdout
    lines = (line for line in text.splitlines() if line.startswith(f"manaq_nvmf_{name}{{"))
    return [float(line.split()[-1]) for line in lines]


def host_rates(build: Build, hosts: int, is_apart: bool) -> tuple[float, list[float]]:
    """The target's IOPS while all the hosts are at work, and those of each over its whole run."""
    program = [build.path("manaq-nvmf"), "--set", f"port.socket=manaq-bench-{os.getpid()}"]
    load = "perf --connect 192.0.2.1 --bs 4k --iodepth 32 --json -D 6"
    theirs, ours = (two_cpus()[:1], two_cpus()[1:]) if is_apart else (two_cpus(), two_cpus())
    with (
        running(
            [*program, "target", "--ram", "16MiB"], lambda log: "listening" in log, ours
        ) as target,
        ThreadPoolExecutor(hosts) as pool,
    ):
        command = on_cpus(theirs, *program, *load.split())
        runs = [pool.submit(run, [*command, f"--host-nqn=host-{n}"]) for n in range(hosts)]
        while sum(target_metric(build, target, "io_queues")) < hosts:
            if any(one.done() for one in runs):
                raise FailedError("a host has ended before the last one began")
            time.sleep(0.1)
        before, start = sum(target_metric(build, target, "commands_total")), time.monotonic()
        time.sleep(1.5)
        after, end = sum(target_metric(build, target, "commands_total")), time.monotonic()
        each = [float(json.loads(one.result().stdout)["iops"]) for one in runs]
        return (after - before) / (end - start), each


def many_hosts(build: Build, rounds: int, is_apart: bool) -> Iterator[str]:
    least_shares = []

    def total() -> float:
        in_all, rates = host_rates(build, HOSTS, is_apart)
        least_shares.append(min(rates) / statistics.mean(rates))
        return in_all

    one = Rival("one host", lambda: host_rates(build, 1, is_apart)[0], Target(0.7))
    where = (
        "on one CPU and the target on another"
        if is_apart
        else "and the target on the same two CPUs"
    )
    title = f"{HOSTS} hosts {where}, 4 KiB reads of RAM, IOPS in all"
    yield from compare(title, total, [one], min(rounds, 3))
    yield ""
    yield from heading(f"of those {HOSTS}", "share of the mean")
    yield row("the slowest", figure(least_shares))


def in_a_file(build: Build, rounds: int) -> Iterator[str]:
    # In the build folder, since /tmp may be RAM. Holes would be read with no disk.
    with tempfile.TemporaryDirectory(dir=build.folder) as folder:
        path = Path(folder).resolve() / "disk.img"
        with path.open("wb") as image:
            image.writelines(os.urandom(1 << 20) for _ in range(FILE_MIB))
            image.flush()
            os.fsync(image.fileno())
        for pattern in ("randread", "randwrite"):
            load = f"--rw={pattern} --bs=4k --iodepth=32"
            rival = Rival("local fio, io_uring", partial(fio_iops, path, load), Target(0.9))
            ours = partial(measure, build, load, "iops", "--force", "--file", str(path))
            yield ""
            title = f"NVMe-oF 4 KiB {pattern} of a file, depth 32, IOPS"
            yield from compare(title, ours, [rival], rounds)
            yield ""
            yield from over_nbd(build, path, pattern, rounds)


def over_nbd(build: Build, path: Path, pattern: str, rounds: int) -> Iterator[str]:
    load = f"--rw={pattern} --bs=4k --iodepth=32"
    rival = Rival("`qemu-nbd` on the same file", partial(qemu_nbd_iops, path, load), Target(0.6))
    title = f"fio over NBD, 4 KiB {pattern} of a file, depth 32, IOPS"
    yield from compare(title, partial(our_nbd_iops, build, path, load), [rival], rounds)


def tables(build: Build, rounds: int) -> Iterator[str]:
    yield from in_ram(build, rounds)
    yield from in_a_file(build, rounds)
