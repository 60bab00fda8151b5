"""Our stack on the host, against Linux's soft RoCE in a guest. The cases are in rxe/."""

import socket

from host import PATIENCE_S, Lab, find, port_on, require, settings
from machine import Guest
from network import OURS, SIDE_HOST, THEIRS, join_side_link, side_link


def run_cases(lab: Lab, guest: Guest, *options: str) -> None:
    with socket.create_server((SIDE_HOST, 0)) as listener:
        listener.settimeout(PATIENCE_S)
        port = listener.getsockname()[1]
        peer = guest.start(f"/host/build/tests/lab/verbs_peer <>/dev/tcp/{SIDE_HOST}/{port}")
        with listener.accept()[0] as channel:
            cases = lab.start(
                lab.build / "tests/lab/rxe_cases",
                *settings(port=port_on("wire"), adapter={"mac": OURS.mac}),
                "--gtest_fail_fast",
                *options,
                stdin=channel.fileno(),
            )
    find(r"PASSED  \] [1-9]", cases.finish())
    peer.finish()


def play(lab: Lab) -> None:
    guest = Guest(lab, *lab.tap("wire", THEIRS.mac), *side_link(lab))
    guest.run("modprobe -a virtio_net rdma_rxe ib_uverbs sch_netem")
    join_side_link(guest)
    wire = guest.interface(THEIRS.mac)
    guest.run(f"{THEIRS.bring_up(wire)}\nrdma link add rxe0 type rxe netdev {wire}")

    # The responder connects first, so it is the one that asks for the other's MAC address.
    for way, capture in (("ManaqToRxe", "to_rxe.pcapng"), ("RxeToManaq", "from_rxe.pcapng")):
        guest.run(f"ip neighbour flush dev {wire}")
        only = f"--gtest_filter=*OneOfEach/{way}*"
        run_cases(lab, guest, only, *settings(adapter={"pcap": capture}))
    run_cases(lab, guest)
    guest.run(f"tc qdisc add dev {wire} root netem loss 1% limit 10000")
    run_cases(lab, guest, *settings(faults={"loss": 0.01}))
    dropped = find(r"dropped (\d+)", guest.run(f"tc -s qdisc show dev {wire}"))[1]
    require(int(dropped) > 0, "the guest lost no frame")
    guest.require_clean_kernel_log()
