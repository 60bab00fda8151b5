"""Runs the lab's scenarios, each in namespaces of its own. docs/lab.md describes them."""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cm
import nvmf
import rxe
import smc
import udp
import uverbs
import vendor
import verbs
import vfio
from boot import Kernel, debian_kernel, no_iommu_kernel, stable_kernel
from cache import HERE, SetUpError
from host import Lab, VerdictError
from tree import Tree, guest_tree

BUILD = HERE.parents[1] / "build"


@dataclass(frozen=True)
class Scenario:
    play: Callable[[Lab], None]
    kernel: Callable[[Tree], Kernel] = debian_kernel
    timeout_s: int = 1200


SCENARIOS = {
    "rxe": Scenario(rxe.play),
    "cm": Scenario(cm.play),
    "verbs": Scenario(verbs.play),
    "nvmf": Scenario(nvmf.play),
    "udp": Scenario(udp.play),
    "smc": Scenario(smc.play, stable_kernel),
    "vendor": Scenario(vendor.play),
    "vendor-azure": Scenario(lambda lab: vendor.play(lab, "azure")),
    "kernel": Scenario(uverbs.play),
    "kernel-azure": Scenario(lambda lab: uverbs.play(lab, "azure")),
    "kernel-stable": Scenario(uverbs.play_stable, stable_kernel),
    "vfio": Scenario(vfio.play_with_iommu),
    "vfio-noiommu": Scenario(vfio.play_without_iommu, no_iommu_kernel),
}


def logs_of(name: str) -> Path:
    return BUILD / "lab" / name


def isolated(*command: str) -> list[str]:
    """When the command ends, so do all its processes, interfaces and mounts."""
    user = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
    return ["unshare", *user, "--net", "--pid", "--mount-proc", "--kill-child", *command]


def obstacle() -> str:
    """Why this machine cannot run the lab, if it cannot."""
    if platform.machine() != "x86_64":
        return f"the guests run the host's programs, and are x86-64, not {platform.machine()}"
    probe = isolated("ip", "tuntap", "add", "probe", "mode", "tap")
    done = subprocess.run(probe, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        return f"cannot make a tap in a new namespace ({done.stderr.strip()}); run it as root"
    return ""


def play_inside(name: str) -> int:
    if os.getpid() != 1:
        sys.exit("lab: --inside is only for the lab's own namespaces")
    # For the sockets, whose paths must be short, and for DPDK's runtime folder.
    subprocess.run(["mount", "--no-mtab", "-t", "tmpfs", "lab", "/run"], check=True)
    scenario, tree = SCENARIOS[name], guest_tree()
    try:
        scenario.play(Lab(tree, scenario.kernel(tree), BUILD, logs_of(name), scenario.timeout_s))
    except VerdictError as error:
        print(f"failed: {error}")
        return 1
    return 0


def judge(name: str) -> str:
    scenario = SCENARIOS[name]
    scenario.kernel(guest_tree())  # Made out here, where there is a network.
    logs = logs_of(name)
    shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir(parents=True)
    print(f"lab: running {name}; its log is {logs / 'log'}", file=sys.stderr)

    started = time.monotonic()
    # The scenario ends even if this process is killed.
    command = [
        "setpriv",
        "--pdeathsig",
        "KILL",
        *isolated(sys.executable, __file__, "--inside", name),
    ]
    with open(logs / "log", "wb") as log:
        try:
            passed = not subprocess.call(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=scenario.timeout_s,
            )
        except subprocess.TimeoutExpired:
            log.write(f"failed: timed out after {scenario.timeout_s} s\n".encode())
            passed = False
    if not passed:
        tail = (logs / "log").read_text(errors="replace").splitlines()[-25:]
        print(*tail, sep="\n", file=sys.stderr)
    verdict = "passed" if passed else "failed"
    print(f"{name}: {verdict} in {time.monotonic() - started:.0f} s", flush=True)
    return verdict


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run lab", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(SCENARIOS)}")
    parser.add_argument("--inside", choices=SCENARIOS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        return play_inside(arguments.inside)
    for name in arguments.names:
        if name not in SCENARIOS:
            parser.error(f"there is no scenario '{name}', only {', '.join(SCENARIOS)}")

    names = arguments.names or list(SCENARIOS)
    if reason := obstacle():
        print(*(f"{name}: skipped: {reason}" for name in names), sep="\n")
        verdicts = Counter(skipped=len(names))
    else:
        verdicts = Counter(judge(name) for name in names)
    print(", ".join(f"{verdicts[kind]} {kind}" for kind in ("passed", "failed", "skipped")))
    return 1 if verdicts["failed"] else 0


if __name__ == "__main__":
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    try:
        sys.exit(main())
    except SetUpError as error:
        sys.exit(f"lab: {error}")
    except KeyboardInterrupt:
        sys.exit("lab: interrupted")
