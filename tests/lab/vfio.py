"""Our driver in the guest, through the kernel's vfio-pci, on the served adapter.

Its peer is a manaq program on the host, at the other end of the adapter's cable.
"""

import json
import shlex
import signal
from pathlib import Path

from adapter import PCI_ADDRESS, ServedAdapter
from host import Lab, Process, cable, find, port_on, require, settings
from machine import Guest
from network import SIDE_HOST, THEIRS, join_side_link, side_link
from verbs import Program, await_listener

DEVICE = f"--device vfio:{PCI_ADDRESS}"
HUGE_EAL = "--no-pci --no-telemetry -m 16 --"  # A user's own arguments, which ask for hugepages.
PERF_OPTIONS = "--verify --json -u 18 --patience 60"
USER = 1000
AS_USER = f"setpriv --reuid={USER} --regid={USER} --clear-groups"
TRANSFERS = (
    "send-bw -s 0,1,4097,64k -n 200",
    "write-bw -s 1,4097,1M -n 40 -b",
    "read-bw -s 1,4097,1M -n 40",
    "send-bw -c UD -s 1,4096 -n 200 -b",
)
VERBS_PROGRAMS = (
    Program("rping -V -v -C 5 -S 9000 -a ADDRESS", "rdma-ping-4", None, "-s", "-c"),
    Program("ibv_rc_pingpong -g GID -c -e -n 30 -s 9000", "^30 iters", calls=SIDE_HOST),
)


def program(command: str, wrapper: str = "") -> str:
    return f"chroot /host {wrapper} /build/{command}"


def self_test(wrapper: str = "") -> str:
    return program(f"manaq-cli --self-test {DEVICE}", wrapper)


def follow_remedy(guest: Guest, command: str, cause: str) -> None:
    """Expects `command` to fail for this cause, and does what its message says."""
    output = guest.run(command, status=1)
    remedy = find(f"{cause}.*\\n.*remedy: .*?run `(.*?)`", output)[1]
    guest.run(f"set +e; {remedy}")  # As at a prompt: modprobe fails on a kernel without modules.


def listen(lab: Lab, test: str) -> Process:
    return lab.start(
        lab.build / "manaq-perf",
        *shlex.split(f"{test} {PERF_OPTIONS} --listen --bind {SIDE_HOST}"),
        *settings(port=port_on("peer")),
    )


def connect(test: str, eal: str = "") -> str:
    return program(f"manaq-perf {eal} {test} {PERF_OPTIONS} --connect {SIDE_HOST} {DEVICE}")


def transfer(lab: Lab, guest: Guest, test: str, eal: str = "") -> None:
    listener = listen(lab, test)
    ours = guest.run(connect(test, eal))
    for output in (ours, listener.finish()):
        results = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
        require(results, f"{test} printed no result")
        for result in results:
            sound = result["verified"] and result["messages"] > 0 and result["errors"] == 0
            require(sound, f"{test} gave {result}")


def bytes_at_peer() -> int:
    return int(find(r"peer: *(\d+)", Path("/proc/net/dev").read_text())[1])


def kill_under_load(lab: Lab, guest: Guest) -> None:
    """Leaves it to the kernel to stop the function, with transfers under way in both directions."""
    test = "write-bw -s 64k -t 8 -b -D 600"
    enough = bytes_at_peer() + (1 << 20)
    listener = listen(lab, test)
    victim = guest.start(f"{connect(test)} & echo $! > /tmp/victim; wait $!")
    listener.wait_until("traffic", lambda: bytes_at_peer() > enough)
    guest.run("kill -KILL $(</tmp/victim)")
    victim.finish(status=128 + signal.SIGKILL)
    listener.finish(status=1)


def check_resets_at_open(guest: Guest, adapter: ServedAdapter) -> None:
    """The kernel resets the function when it is opened, so the driver must not do so again."""
    before = len(adapter.log())
    guest.run(f"{program(f'manaq-cli {DEVICE}')} < /dev/null")
    until_first_command = adapter.log()[before:].split("is asked")[0]
    resets = until_first_command.count("the function is reset")
    require(resets == 1, f"opening the function reset it {resets} times")


def check_letting_go(guest: Guest, adapter: ServedAdapter) -> None:
    """A shell keeps a lost device's objects, and can still open the function again."""
    guest.run("rm -f /tmp/orders; mkfifo /tmp/orders")
    shell = guest.start(f"{program(f'manaq-cli {DEVICE}')} <> /tmp/orders")

    def await_line(text: str) -> None:
        guest.wait_for(f"grep -q '{text}' /jobs/{shell.name}.log")

    guest.run("echo 'create pair' > /tmp/orders")
    await_line("QP 1")
    adapter.cause("suspend")
    await_line("waiting for the device.*suspended RDMA")
    adapter.cause("resume")
    await_line("link up")
    guest.run("printf 'destroy qp all\\nstart\\nsleep 1\\nstop\\nquit\\n' > /tmp/orders")
    find(r"Accumulated.*\n +RX-messages: [1-9]", shell.finish())


def unbind_under_load(lab: Lab, guest: Guest) -> None:
    """The kernel asks for the function every 10 s, and waits until it has it."""
    test = "write-bw -s 64k -t 8 -b -D 600"
    enough = bytes_at_peer() + (1 << 20)
    listener = listen(lab, test)
    victim = guest.start(connect(test))
    listener.wait_until("traffic", lambda: bytes_at_peer() > enough)
    guest.run(f"timeout 60 sh -c 'echo {PCI_ADDRESS} > /sys/bus/pci/drivers/vfio-pci/unbind'")
    find("the device is lost: it is being unplugged", victim.finish(status=1))
    listener.finish(status=1)
    require("No device request channel" not in guest.run("dmesg"), "nobody heard the kernel ask")
    guest.run(f"echo {PCI_ADDRESS} > /sys/bus/pci/drivers_probe")


def check_traffic(lab: Lab, guest: Guest, adapter: ServedAdapter) -> None:
    find(PCI_ADDRESS, guest.run(program("manaq-cli --list-devices")))
    guest.run(self_test())
    check_resets_at_open(guest, adapter)
    check_letting_go(guest, adapter)
    # A guest starts with no hugepages, and the driver must do without.
    transfer(lab, guest, "write-bw -s 1M -n 10 -t 4")
    follow_remedy(guest, program(f"manaq-cli {HUGE_EAL} --self-test {DEVICE}"), "hugepage")
    guest.run("mount --bind /dev/hugepages /host/dev/hugepages")
    transfer(lab, guest, "send-lat --ipv6 -n 100", HUGE_EAL)
    kill_under_load(lab, guest)
    unbind_under_load(lab, guest)
    for test in TRANSFERS:
        transfer(lab, guest, test)


def check_verbs_programs(lab: Lab, guest: Guest) -> None:
    """They register their own heap, and sleep until the function interrupts."""
    options = settings(
        port=port_on("peer"), device={"addresses": THEIRS.ipv4}, log={"level": "info"}
    )
    for verbs in VERBS_PROGRAMS:
        serving = verbs.line(verbs.serves, THEIRS.ipv4, 0).split()
        server = lab.start(lab.build / "manaq-run", *options, *serving)
        await_listener(server, verbs.tcp_port)
        calling = verbs.line(verbs.calls, THEIRS.ipv4, 0)
        find(verbs.result, guest.run(program(f"manaq-run {DEVICE} {calling}")))
        require("invalid data" not in server.finish(), "the server received wrong bytes")


def set_up(lab: Lab, *iommu: str) -> tuple[ServedAdapter, Guest]:
    cable("adapter", "peer")
    adapter = ServedAdapter(lab, port_on("adapter"))
    guest = Guest(lab, *iommu, *adapter.qemu_options(), *side_link(lab))
    # The driver needs none of DPDK's plug-ins, and each start would take seconds to load them.
    guest.run("mount -t tmpfs none /host/usr/lib/x86_64-linux-gnu/dpdk/pmds-*")
    return adapter, guest


def play_with_iommu(lab: Lab) -> None:
    adapter, guest = set_up(lab, "-device", "intel-iommu,intremap=on,caching-mode=on")
    guest.run("modprobe -a virtio_net mana")
    join_side_link(guest)

    wrong = guest.run(program("manaq-cli --self-test --device vfio:0000:00:00.0"), status=1)
    find(f"and MANA is 1414:00ba\\n.*use vfio:{PCI_ADDRESS}", wrong)
    find("still bound to the driver mana", guest.run(program("manaq-cli --list-devices")))
    follow_remedy(guest, self_test(), "still bound to the driver mana")
    check_traffic(lab, guest, adapter)
    check_verbs_programs(lab, guest)

    follow_remedy(guest, self_test(AS_USER), "may not read and write /dev/vfio/[0-9]")
    limited = guest.run(f"ulimit -l 64; {self_test(AS_USER)}", status=1)
    find(r"the limit is 64 KiB\n.*`ulimit -l \d+`", limited)
    guest.run(f"ulimit -l unlimited; {self_test(AS_USER)}")

    guest.require_clean_kernel_log()
    adapter.stop()


def play_without_iommu(lab: Lab) -> None:
    adapter, guest = set_up(lab)
    join_side_link(guest)

    follow_remedy(guest, self_test(), "no-IOMMU mode is off")
    follow_remedy(guest, self_test(), "bound to no driver")
    check_traffic(lab, guest, adapter)

    guest.run(f"chown {USER} /dev/vfio/*")
    find(r"CAP_SYS_RAWIO.*\n.*run it as root", guest.run(self_test(AS_USER), status=1))

    guest.require_clean_kernel_log()
    adapter.stop()
