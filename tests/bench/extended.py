"""Out-of-order queue pairs on a bad wire, and queue pairs that share a slow port."""

import json
import statistics
from collections.abc import Iterator
from functools import partial

from probes import Build, run
from tables import Rival, Target, compare, figure, heading, row, verdict

WRITE = "write-bw -s 64KiB -m 4096"
WIRES = (
    ("clean", "", 0.9),
    ("10% reordered", "--reorder 0.1", 0.85),
    ("1% lost", "--loss 0.01", 0.8),
)
SHARERS = 8
PORT_MBIT_S = 10_000
FAIR_GBIT_S = PORT_MBIT_S / 1000 / SHARERS
MOST_UNFAIRNESS = 0.2


def out_of_order(build: Build, rounds: int) -> Iterator[str]:
    def gbit_s(options: str) -> float:
        return build.perf(f"{WRITE} -D 0.5 {options}", "gbit_s")

    yield from heading(
        "64 KiB WRITE, Gbit/s",
        "plain",
        "out of order",
        "plain on a clean wire, just before",
        "ratio of those two",
        "target",
    )
    for name, faults, least in WIRES:
        clean, plain, ours = [], [], []
        for _ in range(rounds):
            clean.append(gbit_s(""))
            ours.append(gbit_s(f"--ooo {faults}"))
            plain.append(gbit_s(faults) if faults else clean[-1])
        ratios = [mine / theirs for mine, theirs in zip(ours, clean, strict=True)]
        judged = Target(least).judge(statistics.median(ratios))
        yield row(name, figure(plain), figure(ours), figure(clean), figure(ratios), judged)


def fairness(build: Build, rounds: int) -> Iterator[str]:
    yield from heading(
        f"{SHARERS} QPs into a port of {PORT_MBIT_S // 1000} Gbit/s",
        "Gbit/s in all",
        "the slowest, of a fair share",
        "the fastest",
        "target",
    )
    for name, option in (("plain", ""), ("out of order", "--ooo")):
        command = build.perf_command(
            f"{WRITE} -D 1 -q {SHARERS} --set port.mbit_s={PORT_MBIT_S} {option}"
        )
        runs = [json.loads(run(command).stdout)["qp_gbit_s"] for _ in range(rounds)]
        slowest = [min(rates) / FAIR_GBIT_S for rates in runs]
        fastest = [max(rates) / FAIR_GBIT_S for rates in runs]
        worst = max(1 - statistics.median(slowest), statistics.median(fastest) - 1)
        yield row(
            name,
            figure([sum(rates) for rates in runs]),
            figure(slowest),
            figure(fastest),
            f"within {MOST_UNFAIRNESS:.0%}: {verdict(met=worst <= MOST_UNFAIRNESS)}",
        )


def fixed_wqes(build: Build, rounds: int) -> Iterator[str]:
    def mmsg_s(option: str) -> float:
        return build.perf(f"send-bw -s 64 -D 0.5 {option}", "mmsg_s")

    rivals = [Rival("variable WQEs", partial(mmsg_s, ""))]
    title = "64 B RC SEND with fixed-size WQEs, Mmsg/s"
    return compare(title, partial(mmsg_s, "--fixed-wqe"), rivals, rounds)


def tables(build: Build, rounds: int) -> Iterator[str]:
    yield from out_of_order(build, rounds)
    yield ""
    yield from fairness(build, rounds)
    yield ""
    yield from fixed_wqes(build, rounds)
