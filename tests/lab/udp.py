"""The UDP link on the host, with no capability, against rxe in a guest."""

import nvmf
import verbs
from host import Lab, find, ip, settings
from machine import Guest
from network import OURS, THEIRS

ORDINARY = ("setpriv", "--bounding-set=-all", "--inh-caps=-all")
PORT: dict[str, object] = {"kind": "udp", "device": "wire"}
PROGRAMS = (
    verbs.Program("ibv_rc_pingpong -g GID -c -n 30 -s 20000 -e", "^30 iters"),
    verbs.Program("ibv_ud_pingpong -g GID -c -n 30", "^30 iters"),
    verbs.Program("rping -V -v -C 5 -S 9000 -a ADDRESS", "rdma-ping-4", None, "-s", "-c"),
    verbs.Program("udaddy", "return status 0", None, "-b ADDRESS", "-s ADDRESS"),
    *verbs.perftest("ib_read_bw", options="-o 16"),
    *verbs.perftest("ib_write_bw"),
)


def check_port_of_rxe(guest: Guest) -> None:
    options = f"--set port.kind=udp --set port.device={guest.interface(THEIRS.mac)}"
    said = guest.run(f"chroot /host /build/manaq-cli {options} </dev/null", 1)
    find("it is taken, by the kernel's rxe", said)


def play(lab: Lab) -> None:
    guest = Guest(lab, *lab.tap("wire", THEIRS.mac, f"{OURS.ipv4}/24"))
    ip(f"address add {OURS.ipv6}/64 dev wire nodad")
    # It is the first on the port, so that the others share it.
    target = lab.start(
        *(*ORDINARY, lab.build / "manaq-nvmf", "target", "--ram", "16M", "--nqn", nvmf.DISKS),
        *("--allow", nvmf.HOST_NQN, *settings(port=PORT)),
    )
    guest.run("modprobe -a virtio_net rdma_rxe rdma_ucm nvme-rdma")
    ends = verbs.Ends(lab, guest, verbs.start_rxe(guest), PORT, ORDINARY)
    for program in PROGRAMS:
        ends.with_our_server(program)
        ends.with_their_server(program)
    for address in (OURS.ipv4, OURS.ipv6):
        guest.run(f"nvme connect {nvmf.AS_HOST} -a {address} -n {nvmf.DISKS}")
        guest.wait_for("[[ -b /dev/nvme0n1 ]]")
        guest.run(f"{nvmf.FIO} --filename=/dev/nvme0n1 --size=8M --bsrange=512-1M")
        guest.run(f"nvme disconnect -n {nvmf.DISKS}")
    nvmf.stop(target)
    check_port_of_rxe(guest)
    guest.require_clean_kernel_log()
