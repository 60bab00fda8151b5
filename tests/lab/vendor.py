"""Linux's mana and mana_ib, and rdma-core's mana provider, on the served adapter.

Their peer is rxe, on a second NIC in another network namespace of the same guest. The only way
between the two is through the adapter.
"""

from adapter import PCI_ADDRESS, ServedAdapter
from host import LINK_MTU, Lab, find, port_on, require
from machine import Guest
from network import OURS, THEIRS, Station

AT_PEER = "nsenter --net=/run/netns/peer"
ACK_TIMEOUT = 18  # 1 s: an emulated guest can stall.
READS_IN_FLIGHT = 16  # The adapter's limit. Left alone, perftest asks it for rxe's 128.


class End:
    """One of the two RDMA devices, and how to run a program next to it."""

    def __init__(self, guest: Guest, station: Station, device: str, prefix: str = "") -> None:
        self.station, self.device, self.prefix = station, device, prefix
        gids = f"/sys/class/infiniband/{device}/ports/1/gids"
        wanted = {4: f"ffff:c000:02{station.number:02x}", 6: "2001:0db8"}
        self.gid_index = {
            version: int(guest.run(f"cd {gids}; until grep -ls {text} *; do sleep 0.2; done"))
            for version, text in wanted.items()
        }


def meet(guest: Guest, server: End, serve: str, ready: str, client: End, call: str) -> str:
    """Runs a server and its client to their ends, and returns what the client printed."""
    serving = guest.start(f"{server.prefix} {serve}")
    guest.wait_for(f"{server.prefix} {ready}")
    output = guest.run(f"{client.prefix} {call}")
    serving.finish()
    return output


def listens_on(port: int) -> str:
    return f"grep -q ':{port:04X} 0*:0000 0A' /proc/net/tcp /proc/net/tcp6"


def verbs_pair(guest: Guest, server: End, client: End, command: str, ip_version: int) -> str:
    """`command` has a place for a `device` and a `gid`, and meets on TCP port 18515."""
    serve, call = (
        command.format(device=end.device, gid=end.gid_index[ip_version]) for end in (server, client)
    )
    return meet(guest, server, serve, listens_on(18515), client, f"{call} {server.station.ipv4}")


def check_ping(guest: Guest) -> None:
    for address in (THEIRS.ipv4, THEIRS.ipv6):
        guest.run(f"ping -c 3 -i 0.2 -w 60 -s 4000 {address}")


def check_tcp(guest: Guest, mana: End, rxe: End, interface: str) -> None:
    """The receiver's kernel drops a segment whose checksum the adapter got wrong."""
    guest.run("head -c 4M /dev/urandom > /tmp/sent")
    for server, client in ((rxe, mana), (mana, rxe)):
        for address in (server.station.ipv4, server.station.ipv6):
            receive = "sh -c 'exec nc -l -p 5001 -e dd of=/tmp/received bs=64k'"
            send = f"bash -c 'cat /tmp/sent > /dev/tcp/{address}/5001'"
            meet(guest, server, receive, listens_on(5001), client, send)
            guest.run("cmp /tmp/sent /tmp/received; rm /tmp/received")
    counters = guest.run(f"ethtool -S {interface} | grep -v ': 0$'")
    find(r"tx_0_tso_packets: [1-9]", counters)
    find(r"tx_0_csum_partial: [1-9]", counters)
    for end in (mana, rxe):
        find(r"TcpInCsumErrors +0 ", guest.run(f"{end.prefix} nstat -asz TcpInCsumErrors"))


def check_pingpong(guest: Guest, server: End, client: End, ip_version: int) -> None:
    for program in ("ibv_rc_pingpong", "ibv_uc_pingpong"):
        command = f"{program} -d {{device}} -g {{gid}} --chk --events -n 50 -s 10000 -m 4096"
        output = verbs_pair(guest, server, client, command, ip_version)
        find(r"^50 iters", output)
        require("invalid data" not in output, f"{program} received wrong bytes")


def check_bandwidth(guest: Guest, server: End, client: End) -> None:
    for program in (
        "ib_send_bw",
        "ib_write_bw",
        "ib_write_bw -c UC -Q 4",
        f"ib_read_bw -o {READS_IN_FLIGHT}",
    ):
        command = f"{program} -d {{device}} -x {{gid}} -F -n 100 -s 65536 -u {ACK_TIMEOUT}"
        find(r"^ *65536 +100 ", verbs_pair(guest, server, client, command, 4))


def check_rping(guest: Guest, server: End, client: End, address: str) -> None:
    """The connection manager's messages take the kernel's GSI queue pair."""
    options = f"-a {address} -C 5 -S 3000 -V"
    ready = "rdma resource show cm_id | grep -q LISTEN"
    meet(guest, server, f"rping -s {options}", ready, client, f"rping -c {options}")


def check_ports(guest: Guest, interface: str, profile: str) -> None:
    """On `azure` the function has a second NIC without RDMA, and claims more than its link has."""
    is_azure = profile == "azure"
    names = guest.run(f"ls /sys/bus/pci/devices/{PCI_ADDRESS}/net").split()
    require(len(names) == (2 if is_azure else 1), f"the function has the interfaces {names}")
    find(r"phys_port_cnt:\s+1$", guest.run("ibv_devinfo -d mana_0"))
    find(f"maxmtu {9000 if is_azure else LINK_MTU} ", guest.run(f"ip -d link show {interface}"))
    if not is_azure:
        return
    find("Speed: 200000Mb/s", guest.run(f"ethtool {interface}"))
    second = next(name for name in names if name != interface)
    guest.run(f"ip link set {second} up; ip link set {second} down")


def check_timeout_query(adapter: ServedAdapter) -> None:
    """Linux sends command 84 only if it is offered, and its probe fails unless that succeeds."""
    codes = [int.from_bytes(bytes.fromhex(line[8:16]), "little") for line in adapter.commands()]
    require(84 in codes, "Linux has not asked for the command time-out")


def check_suspend(guest: Guest, adapter: ServedAdapter, rxe: End) -> None:
    adapter.cause("suspend")
    guest.wait_for("! test -e /sys/class/infiniband/mana_0")
    check_ping(guest)
    adapter.cause("resume")
    check_rping(guest, rxe, await_mana(guest), THEIRS.ipv4)


def await_mana(guest: Guest) -> End:
    guest.wait_for("grep -qs ACTIVE /sys/class/infiniband/mana_0/ports/1/state")
    return End(guest, OURS, "mana_0")


def load(guest: Guest) -> tuple[End, str]:
    guest.run("modprobe -a mana mana_ib")
    interface = guest.interface(OURS.mac)
    guest.run(OURS.bring_up(interface))
    return await_mana(guest), interface


def start_peer(guest: Guest) -> End:
    guest.run("modprobe -a virtio_net rdma_rxe rdma_ucm")
    wire = guest.interface(THEIRS.mac)
    guest.run(f"ip netns add peer; ip link set {wire} netns peer")
    set_up = f"{THEIRS.bring_up(wire)}\nrdma link add rxe0 type rxe netdev {wire}"
    guest.run(f"{AT_PEER} bash -ec '{set_up}'")
    return End(guest, THEIRS, "rxe0", AT_PEER)


def play(lab: Lab, profile: str = "full") -> None:
    wire = lab.tap("wire", THEIRS.mac)
    adapter = ServedAdapter(lab, port_on("wire"), profile)
    guest = Guest(lab, *adapter.qemu_options(), *wire)
    rxe = start_peer(guest)
    mana, interface = load(guest)

    check_ports(guest, interface, profile)
    check_timeout_query(adapter)
    check_ping(guest)
    check_tcp(guest, mana, rxe, interface)
    find(r"active_mtu:\s+4096", guest.run("ibv_devinfo -v -d mana_0"))
    for server, client in ((rxe, mana), (mana, rxe)):
        check_pingpong(guest, server, client, 4)
        check_pingpong(guest, server, client, 6)
        check_bandwidth(guest, server, client)
        check_rping(guest, server, client, server.station.ipv4)
        check_rping(guest, server, client, server.station.ipv6)
    check_suspend(guest, adapter, rxe)

    guest.run("rmmod mana_ib mana")
    before_reload = len(adapter.commands())
    mana, _ = load(guest)
    check_ping(guest)
    check_rping(guest, rxe, mana, THEIRS.ipv4)
    guest.run("rmmod mana_ib mana")
    (lab.logs / "mana.txt").write_text("".join(adapter.commands()[before_reload:]))
    guest.require_clean_kernel_log()
    adapter.stop()
