"""SMC-R streams against kernel TCP and bare WRITEs, and one receive layout against the other."""

import contextlib
import json
from collections.abc import Iterator
from functools import partial

from probes import (
    LOOPBACK,
    Build,
    FailedError,
    free_port,
    installed,
    numbers,
    on_cpus,
    polled_tcp_latency_ns,
    run,
    serving,
    two_cpus,
)
from tables import Rival, Target, compare, heading, row

ONE_SGE = "--max-recv-sge 1"


def measure(build: Build, field: str, options: str = "") -> float:
    words = f"perf --json --no-fallback -D 0.5 {options}".split()
    line = json.loads(run(on_cpus(two_cpus(), build.path("manaq-smc"), *words)).stdout)
    if line["version"] != 2:
        raise FailedError(f"that was not SMC-R v2: {line}")
    return float({**line, "p50_ns": line["latency_ns"]["p50"]}[field])


def tcp_gbit_s() -> float:
    """Writes of 64 KiB, over busy-polled kernel TCP."""
    sockperf = installed("sockperf")
    first, second = two_cpus()
    port = free_port()
    common = ["--tcp", "--nonblocked", "-i", LOOPBACK, "-p", str(port), "-m", "65536"]
    with serving(on_cpus([second], sockperf, "server", *common), port, {}):
        done = run(on_cpus([first], sockperf, "throughput", *common, "-t", "1"))
    return numbers(r"Message Rate is (\d+)", done.stdout)[0] * 65536 * 8 / 1e9


def relayed_latency_ns(build: Build, sides: tuple[str, ...]) -> float:
    """sockperf's blocking client and server, with these relays between them."""
    sockperf, port = installed("sockperf"), free_port()
    common = ["--tcp", "-i", LOOPBACK, "-p"]
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            serving(on_cpus(two_cpus(), sockperf, "server", *common, str(port)), port, {})
        )
        for side in sides:
            behind, port = port, free_port()
            words = ["relay", side, str(port), LOOPBACK, str(behind), "--no-fallback"]
            stack.enter_context(
                serving(on_cpus(two_cpus(), build.path("manaq-smc"), *words), port, {})
            )
        done = run(
            on_cpus(two_cpus(), sockperf, "ping-pong", *common, str(port), "-m", "64", "-t", "1")
        )
    return numbers(r"percentile 50\.000 = +([\d.]+)", done.stdout)[0] * 1e3


def tables(build: Build, rounds: int) -> Iterator[str]:
    latency = "64 B on an SMC-R stream, median latency in ns"
    throughput = "64 KiB writes on an SMC-R stream, Gbit/s"
    writes = partial(build.perf, "write-bw -s 64KiB -m 4096 -D 0.5", "gbit_s")
    for title, field, rivals, layouts in (
        (
            latency,
            "p50_ns",
            [Rival("busy-polled TCP", polled_tcp_latency_ns, Target(0.2, at_most=True))],
            Target(1.05, at_most=True),
        ),
        (
            throughput,
            "gbit_s",
            [
                Rival("busy-polled TCP", tcp_gbit_s, Target(2)),
                Rival("`manaq-perf write-bw`", writes, Target(0.6)),
            ],
            Target(0.95),
        ),
    ):
        ours = partial(measure, build, field)
        yield from compare(title, ours, rivals, rounds)
        yield ""
        two_sges = [Rival("two SGEs", ours, layouts)]
        yield from compare(f"{title}, one SGE", partial(ours, ONE_SGE), two_sges, rounds)
        yield ""

    direct = Rival("loopback TCP", partial(relayed_latency_ns, build, ()), Target(4, at_most=True))
    title = "64 B to an unmodified server behind both relays, median latency in ns"
    yield from compare(
        title, partial(relayed_latency_ns, build, ("server", "client")), [direct], rounds
    )
    yield ""
    yield from heading("receives of an SMC-R v2 link group", "bytes")
    for layout, options in (("two SGEs", ""), ("one SGE", ONE_SGE)):
        yield row(layout, f"{measure(build, 'receive_memory', f'-D 0.01 {options}'):,.0f}")
