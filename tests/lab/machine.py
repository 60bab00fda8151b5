"""A QEMU guest, emulated in software, that runs shell commands for the host."""

import re
import shutil
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cache import HERE
from host import PATIENCE_S, Lab, VerdictError, conclude, note, require

MARK = "manaq_lab_guest"
JOB_HEAD = f'[[ " $(</proc/cmdline) " == *" {MARK} "* ]] || exit 1\nset -eo pipefail\n'
KERNEL_OPTIONS = (
    "console=ttyS0 quiet panic=-1 intel_iommu=on"
    " mitigations=off cryptomgr.notests init_on_alloc=0 nokaslr norandmaps"  # Quicker to emulate.
)
# The least that DPDK runs on. Newer vector and string instructions are slower to emulate.
CPU = "Nehalem,+rdrand,+rdtscp"
KERNEL_COMPLAINT = re.compile(r"WARNING:|BUG:|Oops|Call Trace:|Kernel panic")
KERNEL_WARNING = re.compile(r"-\[ cut here \]-.*?-\[ end trace", re.DOTALL)


def qemu(lab: Lab, jobs: Path, devices: Sequence[str]) -> list[str | Path]:
    share = lab.tree.root / "usr/share"
    command: list[str | Path] = [
        *("timeout", str(lab.timeout_s), "env", f"QEMU_MODULE_DIR={lab.tree.libraries}/qemu"),
        *lab.tree.command("qemu-system-x86_64"),
        *("-L", share / "qemu", "-L", share / "seabios"),
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"),
        *("-accel", "tcg", "-cpu", CPU, "-machine", "q35,memory-backend=ram"),
        # Shared, so that a vfio-user server can map it.
        *("-m", "1G", "-object", "memory-backend-memfd,id=ram,size=1G,share=on"),
        *("-kernel", lab.kernel.image, "-initrd", lab.kernel.initrd),
        *("-append", f"{KERNEL_OPTIONS} {MARK}"),
        *devices,  # An IOMMU must come before every other device.
    ]
    shares = {"root": lab.tree.root, "usr": Path("/usr"), "build": lab.build, "jobs": jobs}
    for tag, path in shares.items():
        options = f"mount_tag={tag},security_model=none,multidevs=remap"
        options += ",readonly=off" if path == jobs else ",readonly=on"
        command += ["-virtfs", f"local,path={str(path).replace(',', ',,')},{options}"]
    return command


@dataclass(frozen=True)
class Job:
    guest: "Guest"
    name: str
    command: str

    def output(self) -> str:
        log = self.guest.jobs / f"{self.name}.log"
        return log.read_text(errors="replace") if log.exists() else ""

    def finish(self, status: int = 0) -> str:
        try:
            actual = self.guest.status_of(self.name)
        except VerdictError as error:
            raise VerdictError(f"`{self.command}`: {error}\n{self.output()}") from None
        return conclude(self.command, self.output(), actual, status)


class Guest:
    def __init__(self, lab: Lab, *devices: str) -> None:
        self.jobs = lab.logs / "jobs"
        self.jobs.mkdir()
        shutil.copy(HERE / "guest/serve.sh", self.jobs)
        self._started = 0
        self._statuses: dict[str, int] = {}
        ours, theirs = socket.socketpair()
        with theirs:
            lab.start(
                *qemu(lab, self.jobs, devices),
                *("-serial", "file:console.log"),
                *("-chardev", f"socket,id=jobs,fd={theirs.fileno()}", "-serial", "chardev:jobs"),
                keep=[theirs.fileno()],
            )
        ours.settimeout(PATIENCE_S)
        # Two files, since a write discards what a text file has read ahead.
        self._orders, self._answers = ours.makefile("w"), ours.makefile("r")
        self.status_of("boot")

    def status_of(self, job: str) -> int:
        while job not in self._statuses:
            try:
                answer = self._answers.readline()
            except TimeoutError:
                raise VerdictError(f"no answer from the guest in {PATIENCE_S} s") from None
            require(answer, "QEMU has ended; see console.log and host-*-timeout.log")
            name, status = answer.split()
            self._statuses[name] = int(status)
        return self._statuses[job]

    def start(self, command: str) -> Job:
        self._started += 1
        job = Job(self, str(self._started), command)
        note(f"guest$ {command}")
        (self.jobs / f"{job.name}.sh").write_text(f"{JOB_HEAD}{command}\n")
        print(job.name, file=self._orders, flush=True)
        return job

    def run(self, command: str, status: int = 0) -> str:
        return self.start(command).finish(status)

    def wait_for(self, condition: str) -> None:
        self.run(f"until {condition}; do sleep 0.1; done")

    def interface(self, mac: str) -> str:
        """The name of the NIC with this address, once there is one."""
        search = f"until grep -ls {mac} /sys/class/net/*/address; do sleep 0.2; done"
        return Path(self.run(search).strip()).parent.name

    def require_clean_kernel_log(self, allowed: Callable[[str], bool] = lambda _: False) -> None:
        """`allowed` is asked about each warning, with its call trace."""
        self.run("dmesg > /jobs/dmesg")
        text = (self.jobs / "dmesg").read_text(errors="replace")
        text = KERNEL_WARNING.sub(lambda found: "" if allowed(found[0]) else found[0], text)
        complaints = [line for line in text.splitlines() if KERNEL_COMPLAINT.search(line)]
        require(not complaints, "\n".join(["the guest's kernel complained:", *complaints]))
