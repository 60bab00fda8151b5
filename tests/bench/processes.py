"""Many processes on the local link, each connected to all the others."""

import json
from collections.abc import Iterator

from probes import Build, on_cpus, run, two_cpus
from tables import Rival, Target, compare, figure, heading, row

MANY = 64
MOST_MIB = 400


def tables(build: Build, rounds: int) -> Iterator[str]:
    memory: list[float] = []

    def beside_the_rest() -> float:
        command = on_cpus(two_cpus(), build.path("tests/mesh/mesh"), "figures", str(MANY))
        figures = json.loads(run(command).stdout)
        memory.append(figures["link_mib"])
        return float(figures["p50_ns"])

    def alone() -> float:
        return build.figure("tests/mesh/mesh", "p50_ns", "figures", "2")

    title = f"64 B between two workers beside {MANY - 2} idle processes, median latency in ns"
    rival = Rival("the two alone", alone, Target(1.1, at_most=True))
    yield from compare(title, beside_the_rest, [rival], rounds)
    yield ""
    yield from heading(f"{MANY} processes, after 64 KiB messages from all to all", "MiB", "target")
    verdict = Target(MOST_MIB, at_most=True).judge(max(memory))
    yield row("the link's memory, in all", figure(memory), verdict)
