"""Our driver in the guest, on stock mana and mana_ib, on the served adapter.

A bridge joins the adapter to its peers: rxe in another network namespace of the guest, and manaq on
the host. Programs that meet over TCP reach the host by the side link.
"""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import vendor
from adapter import PCI_ADDRESS, ServedAdapter
from host import Lab, Process, cable, find, ip, port_on, require, settings, silently_up, wait_until
from machine import Guest, Job
from network import OURS, SIDE_HOST, THEIRS, Station, join_side_link, side_link
from nvmf import AS_HOST, DISKS, FIO
from vendor import AT_PEER, End
from vfio import AS_USER, PERF_OPTIONS, bytes_at_peer, follow_remedy

HOSTS = Station(3)
ON_THE_HOST = settings(
    port=port_on("peer"),
    device={"addresses": f"{HOSTS.ipv4},{HOSTS.ipv6}"},
    adapter={"mac": HOSTS.mac},
)
TRANSFERS = (
    "send-bw -s 0,1,4097,64k -n 100 -t 16",
    "write-bw -s 1,4097,256k -n 20 -t 4 -b",
    "read-bw -s 1,4097 -n 400",  # more READs than one page of their ring holds
    "send-lat --api async --ipv6 -n 50",  # workers sleep between messages
    "read-bw --api async -s 64k -n 40 -t 8",
)
LOAD = "--rw randrw --bs 16k --iodepth 4 --verify --force --reconnect 120"
# Debian 12's UCX cannot meet its peers over TCP, so the ranks take the libraries of the guest.
NEWER_LIBRARIES = "/guest/x86_64-linux-gnu"
RANK = f"{NEWER_LIBRARIES}/ld-linux-x86-64.so.2 --library-path {NEWER_LIBRARIES} /usr/bin/python3"
MPIRUN = "mpirun.openmpi --oversubscribe --mca oob_tcp_if_include lo --mca btl self"
# Each command that makes an object, and the one that destroys it.
UNDOING = {22: 24, 29: 30, 31: 32, 0x30008: 0x30009, 0x3000A: 0x3000B}


def program(command: str, wrapper: str = AS_USER) -> str:
    """As an ordinary user."""
    return f"chroot /host {wrapper} /build/{command} --device kernel"


def under_manaq(command: str) -> str:
    return f"chroot /host {AS_USER} /build/manaq-run --device kernel {command}"


SELF_TEST = program("manaq-cli --self-test")


def require_verified(output: str) -> None:
    results = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    require(results, "no result was printed")
    for result in results:
        sound = result["verified"] and result["messages"] > 0 and result["errors"] == 0
        require(sound, f"a transfer gave {result}")


@dataclass(frozen=True)
class Site:
    lab: Lab
    adapter: ServedAdapter
    guest: Guest

    def on_host(self, words: str) -> Process:
        name, *rest = words.split()
        return self.lab.start(self.lab.build / name, *rest, *ON_THE_HOST)

    def listen(self, test: str) -> Process:
        return self.on_host(f"manaq-perf {test} {PERF_OPTIONS} --listen --bind {SIDE_HOST}")

    def connect(self, test: str) -> str:
        return program(f"manaq-perf {test} {PERF_OPTIONS} --connect {SIDE_HOST}")

    def await_traffic(self) -> None:
        enough = bytes_at_peer() + (1 << 20)
        wait_until("traffic", lambda: bytes_at_peer() > enough)

    def objects(self) -> dict[int, int]:
        """How many the adapter has, by the command that makes them."""
        counts = Counter(
            int.from_bytes(bytes.fromhex(line[8:16]), "little") for line in self.adapter.commands()
        )
        return {make: counts[make] - counts[undo] for make, undo in UNDOING.items()}

    def start_with_pid(self, command: str, name: str) -> Job:
        return self.guest.start(f"{command} & echo $! > /tmp/{name}; wait $!")

    def bring_up(self) -> str:
        interface = self.guest.interface(OURS.mac)
        self.guest.run(OURS.bring_up(interface))
        return interface


def set_up(lab: Lab, profile: str) -> Site:
    wire = lab.tap("wire", THEIRS.mac)
    cable("adapter", "to-adapter")
    cable("peer", "to-peer")
    ip(
        "link add switch type bridge mcast_snooping 0",
        *(f"link set {port} master switch" for port in ("wire", "to-adapter", "to-peer")),
        *silently_up("switch"),
    )
    adapter = ServedAdapter(lab, port_on("adapter"), profile)
    guest = Guest(lab, *adapter.qemu_options(), *wire, *side_link(lab))
    # The driver needs none of DPDK's plug-ins, and each start would take seconds to load them.
    guest.run("mount -t tmpfs none /host/usr/lib/x86_64-linux-gnu/dpdk/pmds-*")
    guest.run("modprobe -a virtio_net mana; ip link set lo up; mkdir -m 777 /host/tmp")
    join_side_link(guest)
    return Site(lab, adapter, guest)


def check_set_up(site: Site) -> str:
    """Goes from a guest with only Ethernet to a self-test that passes, by following remedies."""
    guest = site.guest
    interface = site.bring_up()
    follow_remedy(guest, SELF_TEST, "mana_ib is not loaded")
    vendor.await_mana(guest)
    if guest.run("ls /dev").find("infiniband") < 0:
        follow_remedy(guest, SELF_TEST, "ib_uverbs is not loaded")
    guest.run("modprobe rdma_ucm; chmod 600 /dev/infiniband/uverbs*")
    follow_remedy(guest, SELF_TEST, "cannot be opened: Permission denied")
    limited = guest.run(f"ulimit -l 64; {SELF_TEST}", status=1)
    find(r"the limit is 64 KiB\n.*`ulimit -l \d+`", limited)
    limited = guest.run(f"ulimit -l 2048; {program('manaq-cli')} < /dev/null", status=1)
    find(r"register memory: 4096 KiB must be locked beside the \d+ KiB.*\n.*`ulimit -l", limited)

    listed = guest.run(f"chroot /host {AS_USER} /build/manaq-cli --list-devices")
    find(f"^kernel:{interface} +ready ", listed)
    require(listed.count("kernel:") == 1, "the raw Ethernet device is listed too")
    report = guest.run(SELF_TEST)
    find("^skipped +UD SEND: .*no UD queue pair", report)
    find("^ok +RC READ, most SGEs", report)
    return report


def check_transfers(site: Site) -> None:
    for test in TRANSFERS:
        listener = site.listen(test)
        require_verified(site.guest.run(site.connect(test)))
        require_verified(listener.finish())
    # Two processes on the one function.
    both = program(f"manaq-perf write-bw -s 9000 -n 50 -t 8 -b {PERF_OPTIONS}")
    require_verified(site.guest.run(both))
    datagrams = program(f"manaq-perf send-lat -c UD -n 1 {PERF_OPTIONS}")
    find("no UD queue pair\n.*use RC", site.guest.run(datagrams, status=1))


def check_a_kill(site: Site) -> None:
    before = site.objects()
    test = "write-bw -s 64k -t 8 -b -D 600"
    listener = site.listen(test)
    victim = site.start_with_pid(site.connect(test), "victim")
    site.await_traffic()
    require(site.objects()[0x3000A] == before[0x3000A] + 1, "its queue pair is not counted")
    site.guest.run("kill -KILL $(</tmp/victim)")
    victim.finish(status=137)
    listener.finish(status=1)
    wait_until(f"the adapter to have only {before}", lambda: site.objects() == before)


def check_programs(site: Site) -> None:
    """Those that need no connection manager."""
    stream = site.guest.run(program("manaq-smc perf --json --verify -D 1"))
    result = json.loads(find("^{.*", stream)[0])
    require(result["errors"] == 0 and not result["fallback"], f"SMC-R gave {result}")
    shell = site.guest.run(
        f"ulimit -l 65536; printf 'start\\nsleep 1\\nstop\\n' | {program('manaq-cli')}"
    )
    find(r"Accumulated.*\n +RX-messages: [1-9]", shell)


def check_verbs_programs(site: Site, rxe: End, mana: End) -> None:
    """Against rxe, and against the vendor's provider on the same function."""
    guest = site.guest
    listens = "rdma resource show cm_id | grep -q LISTEN"
    for other in (rxe, mana):
        for version, gid in ((4, 0), (6, 1)):
            for we_serve in (True, False):
                server = OURS if we_serve else other.station
                address = server.ipv4 if version == 4 else server.ipv6
                rping = f"rping -a {address} -C 3 -S 3000 -V"
                pingpong = "ibv_rc_pingpong --chk --events -n 20 -s 9000 -m 1024"
                theirs = (
                    f"{other.prefix} {pingpong} -d {other.device} -g {other.gid_index[version]}"
                )
                pairs = (
                    (under_manaq(rping), f"{other.prefix} {rping}", "-s", "-c", listens),
                    (
                        under_manaq(f"{pingpong} -g {gid}"),
                        theirs,
                        "",
                        server.ipv4,
                        vendor.listens_on(18515),
                    ),
                )
                for ours, theirs, serves, calls, ready in pairs:
                    first, second = (ours, theirs) if we_serve else (theirs, ours)
                    serving = guest.start(f"{first} {serves}")
                    guest.wait_for(f"{'' if we_serve else other.prefix} {ready}")
                    output = guest.run(f"{second} {calls}") + serving.finish()
                    require("invalid data" not in output, "wrong bytes were received")


def check_other_transports(site: Site, mana: End) -> None:
    """UC against the vendor's provider, and Open MPI on receives that the driver lends."""
    guest, options = site.guest, "--chk -n 20 -s 9000 -m 1024"
    serving = guest.start(under_manaq(f"ibv_uc_pingpong {options} -g 0"))
    guest.wait_for(vendor.listens_on(18515))
    theirs = f"ibv_uc_pingpong {options} -d {mana.device} -g {mana.gid_index[4]} {OURS.ipv4}"
    require("invalid data" not in guest.run(theirs) + serving.finish(), "wrong bytes were received")

    job = Path(__file__).parents[1] / "verbs/programs/mpi_job.py"
    (guest.jobs / "mpi_job.py").write_bytes(job.read_bytes())
    guest.run("hostname guest && mkdir -p -m 1777 /host/guest /host/tmp /host/dev/shm")
    guest.run("mount --bind /usr/lib /host/guest && cp /jobs/mpi_job.py /host/tmp")
    ranks = guest.run(
        "ulimit -l unlimited; export HOME=/tmp UCX_LOG_LEVEL=info; "
        + under_manaq(f"{MPIRUN} -np 4 {RANK} /tmp/mpi_job.py")
    )
    find("rc_verbs/manaq0", ranks)
    require(ranks.count(" of 4: wrong: []") == 4, "a rank has got something wrong")


def check_failed_connections(site: Site) -> None:
    for address, cause in (
        (Station(99).ipv4, "did not answer the kernel's ARP"),
        (THEIRS.ipv4, f"there is no listener on {THEIRS.ipv4}:4420"),
    ):
        find(cause, site.guest.run(program(f"manaq-nvmf discover --connect {address}"), status=1))
    # With no connection manager, the move to RTR meets it.
    script = f"printf 'create qp\\nconnect qp 0 {Station(99).ipv4} 4\\n'"
    find("did not answer the kernel's ARP", site.guest.run(f"{script} | {program('manaq-cli')}", 1))


def upset(site: Site, action: str) -> None:
    """Takes the device away, and gives it back."""
    guest, gone = site.guest, "! test -e /sys/class/infiniband/mana_0"
    if action == "removal":
        guest.run(f"echo {PCI_ADDRESS} > /sys/bus/pci/drivers/mana/unbind")
        guest.run(f"echo {PCI_ADDRESS} > /sys/bus/pci/drivers/mana/bind")
        site.bring_up()
    elif action == "unloading":
        guest.run("rmmod mana_ib; modprobe mana_ib")
    else:
        site.adapter.cause(action)
        guest.wait_for(gone)
        if action == "suspend":
            site.adapter.cause("resume")
    vendor.await_mana(guest)


def check_losses(site: Site, actions: tuple[str, ...]) -> None:
    probe = site.guest.start(program(f"tests/lab/loss_probe {len(actions)}"))
    for done, action in enumerate(actions):
        site.guest.wait_for(f"grep -q 'round {done} runs\\|loss_probe:' /jobs/{probe.name}.log")
        upset(site, action)
    require(probe.finish().count("completed once") == len(actions), "a loss went unnoticed")


def require_rode_through(output: str) -> None:
    find("reconnecting to", output)
    find("0, verified", output)


def is_of_unanswered_teardown(warning: str) -> bool:
    """Asked to reset, Linux awaits no response, and so fails to destroy its own objects."""
    return "mana_do_service" in warning and "[ib_" in find("WARNING:.*", warning)[0]


def raise_limit_of(site: Site, job: Job) -> None:
    """The pages of regions that Linux could not destroy still count."""
    log = f"/jobs/{job.name}.log"
    site.guest.wait_for(f"grep -q 'while it runs' {log}")
    pid = find(r"while it runs, use `(--pid \d+)`", site.guest.run(f"cat {log}"))[1]
    site.guest.run(f"prlimit {pid} --memlock=unlimited")


def check_storage(site: Site, actions: tuple[str, ...]) -> None:
    """Against manaq's own connection manager, with the guest's end losing its device under load."""
    guest = site.guest
    serve = "manaq-nvmf target --create 8MiB --allow-any-host --file"
    target = site.start_with_pid(program(f"{serve} /tmp/disk.img --buffered"), "target")
    guest.wait_for(f"grep -q listening /jobs/{target.name}.log")
    for action in actions:
        load = site.on_host(f"manaq-nvmf perf {LOAD} -D 10 --connect {OURS.ipv4}")
        site.await_traffic()
        upset(site, action)
        if action == "reset":
            raise_limit_of(site, target)
        require_rode_through(load.finish())
    guest.run("kill $(</tmp/target)")
    returns = target.finish().count("warning: the device is back")
    require(returns == len(actions), "it missed a return")

    far = site.on_host(f"{serve} disk.img")
    far.wait_until("it listens", lambda: "listening" in far.output())
    for action in actions:
        initiator = program(f"manaq-nvmf perf {LOAD} -D 10 --connect {HOSTS.ipv6}")
        job = guest.start(f"ulimit -l 65536; {initiator}")
        site.await_traffic()
        upset(site, action)
        require_rode_through(job.finish())
    far.child.terminate()
    far.finish()


def check_linux_initiator(site: Site) -> None:
    """nvme-rdma works only in the first network namespace, so rxe and MANA change places."""
    guest = site.guest
    mana = guest.interface(OURS.mac)
    wire = find(r"netdev (\w+)", guest.run(f"{AT_PEER} rdma link show rxe0/1"))[1]
    guest.run(
        f"{AT_PEER} rdma link delete rxe0; {AT_PEER} ip link set {wire} down name wire netns 1\n"
        f"ip link set {mana} netns peer; {AT_PEER} bash -ec '{OURS.bring_up(mana)}'\n"
        f"{THEIRS.bring_up('wire')}\nrdma link add rxe1 type rxe netdev wire\n"
        f"{AT_PEER} mount -t sysfs sys /host/sys; modprobe nvme-rdma"
    )
    vendor.await_mana(guest)
    serve = program(f"manaq-nvmf target --ram 8MiB --nqn {DISKS} --allow-any-host")
    target = site.start_with_pid(f"ulimit -l 65536; {AT_PEER} {serve}", "target")
    guest.wait_for(f"grep -q 'listening\\|cannot' /jobs/{target.name}.log")
    guest.run(f"nvme connect {AS_HOST} -a {OURS.ipv4} -n {DISKS}")
    guest.wait_for("[[ -b /dev/nvme0n1 ]]")
    guest.run(f"{FIO} --filename=/dev/nvme0n1 --size=2M --bsrange=512-256k")
    guest.run(f"nvme disconnect -n {DISKS}; kill $(</tmp/target)")
    target.finish()


def play(lab: Lab, profile: str = "full") -> None:
    site = set_up(lab, profile)
    report = check_set_up(site)
    find("^ok +connection manager", report)
    find(r"^ +tx_packets [1-9]", report)
    check_transfers(site)
    check_a_kill(site)
    check_programs(site)
    rxe = vendor.start_peer(site.guest)
    check_verbs_programs(site, rxe, vendor.await_mana(site.guest))
    check_other_transports(site, vendor.await_mana(site.guest))
    check_failed_connections(site)
    check_losses(site, ("unloading", "suspend", "reset"))
    check_storage(site, ("suspend", "reset", "removal"))
    check_linux_initiator(site)
    site.guest.require_clean_kernel_log(allowed=is_of_unanswered_teardown)
    site.adapter.stop()


def play_stable(lab: Lab) -> None:
    """Linux 6.12 has RC, and no connection manager, counters or error CQEs."""
    site = set_up(lab, "azure")
    report = check_set_up(site)
    find("^skipped +connection manager: .*Linux 6.15", report)
    find("^ok +bad rkey, then flush", report)
    find("local work queue catastrophic error", report)
    check_transfers(site)
    check_a_kill(site)
    check_programs(site)
    refusal = site.guest.run(program(f"manaq-nvmf discover --connect {HOSTS.ipv4}"), status=1)
    find("has no QP 1.*\n.*Linux 6.15", refusal)
    check_losses(site, ("unloading",))
    site.guest.require_clean_kernel_log()
    site.adapter.stop()
