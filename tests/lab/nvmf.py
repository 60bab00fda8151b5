"""manaq-nvmf on the host against Linux's nvme-rdma, and then its nvmet-rdma, on rxe in a guest."""

import json
import os
import random
import signal
from dataclasses import dataclass

from host import Lab, Process, find, port_on, require, settings
from machine import Guest, Job
from network import OURS, THEIRS, Station

DISKS, SECRET, LINUX = (f"nqn.2026-01.com.example:{name}" for name in ("disks", "secret", "linux"))
HOST_ID = "3f1c6f0e-7d0b-4b7e-8a53-0c9d2e5a7b41"
HOST_NQN = f"nqn.2014-08.org.nvmexpress:uuid:{HOST_ID}"
AS_HOST = f"-t rdma -s 4420 -q {HOST_NQN} -I {HOST_ID}"
EXPORTS = f"""
[[subsystem]]
nqn = "{DISKS}"
hosts = ["{HOST_NQN}"]
namespace = [{{ file = "disk.img", create = "64MiB" }}, {{ ram = "16MiB", block_size = 4096 }}]

[[subsystem]]
nqn = "{SECRET}"
hosts = []
"""
FILE, RAM = "/dev/namespace1", "/dev/namespace2"
CONTROLLER = "/sys/class/nvme/nvme0"
NVMET = "/sys/kernel/config/nvmet"
LACKS_OUT_OF_ORDER = "out-of-order.*the peer does not offer or accept it"
FIO = "fio --name=job --ioengine=libaio --direct=1 --verify=crc32c --verify_fatal=1"
FIO += " --verify_state_save=0 --rw=randwrite --iodepth=16 --minimal"


@dataclass(frozen=True)
class Ends:
    lab: Lab
    guest: Guest

    def ours(self, words: str, profile: str = "azure") -> Process:
        return self.lab.start(
            self.lab.build / "manaq-nvmf",
            *words.split(),
            *settings(port=port_on("wire"), adapter={"mac": OURS.mac, "profile": profile}),
            *settings(workers={"idle": "sleep"}, log={"level": "info"}),
        )

    def our_target(self, profile: str, more: str = "") -> Process:
        target = self.ours(f"target --exports exports.toml --workers 2 {more}", profile)
        target.wait_until("it listens", lambda: "listening" in target.output())
        return target

    def connect(self, address: str, more: str = "") -> None:
        self.guest.run(f"nvme connect {AS_HOST} -a {address} -n {DISKS} --reconnect-delay 1 {more}")
        self.guest.wait_for("[[ -b /dev/nvme0n1 && -b /dev/nvme0n2 ]]")
        # Linux numbers the disks in whatever order it has found them.
        self.guest.run(
            "for d in nvme0n{1,2}; do ln -sf $d /dev/namespace$(</sys/block/$d/nsid); done"
        )

    def identity(self, disk: str) -> str:
        return self.guest.run(f"cat /sys/block/$(readlink {disk})/{{uuid,nguid}}")


def stop(target: Process) -> str:
    target.child.terminate()
    return target.finish()


def reload(ends: Ends, target: Process, exports: str) -> None:
    before = target.output().count("reloaded")
    (ends.lab.logs / "exports.toml").write_text(exports)
    target.child.send_signal(signal.SIGHUP)
    target.wait_until("it reloads", lambda: target.output().count("reloaded") > before)


def start_load(guest: Guest) -> Job:
    """It verifies what it writes, until there is a file /tmp/enough."""
    guest.run("rm -f /tmp/enough")
    return guest.start(
        f"until [[ -e /tmp/enough ]]; do {FIO} --filename={FILE} --size=4M --bsrange=4k-64k; done"
    )


def check_discovery(ends: Ends) -> None:
    for address in (OURS.ipv4, OURS.ipv6):
        log = ends.guest.run(f"nvme discover {AS_HOST} -a {address}")
        find(f"subnqn: +{DISKS}\ntraddr: +{address}$", log)
        require(SECRET not in log, "a host sees a subsystem that it may not use")
    ends.guest.run(f"nvme connect {AS_HOST} -a {OURS.ipv4} -n {SECRET}", 1)
    ends.guest.run(f"dmesg | grep '{SECRET} is not allowed'")


def check_commands(ends: Ends) -> None:
    guest = ends.guest
    guest.run(f"{FIO} --filename={FILE} --size=16M --bsrange=512-1M --fsync=8")
    guest.run(f"{FIO} --filename={FILE} --size=2M --bssplit=4096/50:4608/50 --sync=1")
    guest.run(f"{FIO} --filename={RAM} --size=8M --bsrange=4k-1M")
    for disk in (FILE, RAM):
        for clear in ("blkdiscard -f --zeroout", "blkdiscard -f"):
            guest.run(
                f"dd if=/dev/urandom of={disk} bs=1M count=1 oflag=direct status=none\n"
                f"{clear} --length 1M {disk}\n"
                f"dd if={disk} bs=1M count=1 iflag=direct status=none | cmp -n 1048576 - /dev/zero"
            )
    guest.run("nvme smart-log /dev/nvme0; nvme error-log /dev/nvme0; nvme fw-log /dev/nvme0")


def check_idling(ends: Ends, target: Process) -> None:
    before = target.output()
    ends.guest.run(f"sleep 13; grep -x live {CONTROLLER}/state")
    require(target.output() == before, "an idle controller has not lasted")


def write_files(ends: Ends) -> None:
    ends.guest.run(
        f"mkfs.ext4 -qF {FILE}; mkdir /tmp/disk; mount {FILE} /tmp/disk; cd /tmp/disk\n"
        "for n in 1 7 100 4097 70000 3000000; do head -c $n /dev/urandom >file$n; done\n"
        "md5sum file* >/tmp/sums; cd /; fstrim /tmp/disk; umount /tmp/disk"
    )


def check_files(ends: Ends) -> None:
    ends.guest.run(
        f"e2fsck -fn {FILE}; mount -o ro {FILE} /tmp/disk\n"
        "(cd /tmp/disk; md5sum -c /tmp/sums); umount /tmp/disk"
    )


def check_upsets(ends: Ends, target: Process) -> Process:
    """One verifying load goes through a reset, a killed target and a lost link."""
    guest = ends.guest
    load = start_load(guest)

    def await_load() -> None:
        guest.wait_for(f"grep -qx live {CONTROLLER}/state")
        guest.wait_for(
            "awk '$1 + $2 > 0 { busy = 1 } END { exit !busy }' /sys/block/nvme0c*/inflight"
        )

    await_load()
    guest.run("nvme reset /dev/nvme0")
    await_load()
    target.child.kill()
    target.finish(-9)
    target = ends.our_target("full")
    target.wait_until("Linux is back", lambda: "connects to" in target.output())
    await_load()
    # The frames must leave the guest and be lost outside. If Linux's own stack refuses one, as it
    # does while a qdisc is changed, rxe fails the queue pair that sent it: QP 1 too, and for good.
    neighbour = f"{OURS.ipv6} dev {guest.interface(THEIRS.mac)}"
    guest.run(f"ip neighbour replace {neighbour} lladdr {Station(99).mac}")
    target.wait_until("it drops the host", lambda: "no Keep Alive" in target.output())
    guest.run(f"ip neighbour delete {neighbour}; touch /tmp/enough")
    load.finish()
    guest.wait_for(f"grep -qx live {CONTROLLER}/state")
    return target


def check_namespace_changes(ends: Ends, target: Process) -> None:
    """Linux follows each by itself, and a load on another namespace goes on."""
    guest, third = ends.guest, "/dev/nvme0n3"
    load = start_load(guest)
    exports = EXPORTS.replace("4096 }]", '4096 }, { file = "third.img" }]')
    (ends.lab.logs / "third.img").write_bytes(bytes(1 << 20))
    reload(ends, target, exports)
    guest.wait_for(f"[[ -b {third} ]]")
    guest.run(
        "head -c 1M /dev/urandom >/tmp/noise\n"
        f"for d in {third} {RAM}; do dd if=/tmp/noise of=$d bs=1M oflag=direct status=none; done"
    )

    os.truncate(ends.lab.logs / "third.img", 20 << 20)
    reload(ends, target, exports.replace("16MiB", "20MiB"))
    reload(ends, target, "a mistake")
    for disk in (third, RAM):
        guest.wait_for(f"[[ $(blockdev --getsize64 {disk}) == {20 << 20} ]]")
        guest.run(f"dd if={disk} bs=1M count=1 iflag=direct status=none | cmp - /tmp/noise")
        guest.run(f"{FIO} --filename={disk} --offset=15M --size=2M --bs=192k")
    health = json.loads(guest.run("nvme smart-log /dev/nvme0 -n 3 -o json"))
    require(int(health["data_units_written"]) in (6, 7), "the health log does not show 3 MB")

    reload(ends, target, EXPORTS.replace("16MiB", "20MiB"))
    guest.wait_for(f"[[ ! -e {third} ]]")
    guest.run("touch /tmp/enough")
    load.finish()
    require("leaves" not in target.output(), "a reload has cost the host its controller")


def check_two_paths(ends: Ends, target: Process) -> None:
    """A verifying load is spread over both, and loses one."""
    guest = ends.guest
    guest.run(f"nvme connect {AS_HOST} -a {OURS.ipv6} -n {DISKS} --reconnect-delay 1")
    stats = [f"/sys/block/$(readlink {FILE} | sed s/nvme0/nvme0c{path}/)/stat" for path in (0, 1)]
    guest.wait_for(f"[[ -e {stats[1]} ]]")
    guest.run("echo round-robin >/sys/class/nvme-subsystem/nvme-subsys0/iopolicy")

    def await_writes(stat: str) -> None:
        writes = f"awk '{{ print $5 }}' {stat}"
        guest.wait_for(f"(($({writes}) > {guest.run(writes).strip()} + 300))")

    load = start_load(guest)
    await_writes(stats[1])
    neighbour = f"{OURS.ipv6} dev {guest.interface(THEIRS.mac)}"
    guest.run(f"ip neighbour replace {neighbour} lladdr {Station(99).mac}")
    target.wait_until("it drops the path", lambda: "leaves" in target.output())
    await_writes(stats[0])
    guest.run(f"ip neighbour delete {neighbour}")
    await_writes(stats[1])
    guest.run("touch /tmp/enough")
    load.finish()


def check_revocation(ends: Ends, target: Process) -> None:
    """Both paths end for good, and a discovery controller hears of it."""
    guest, tracing = ends.guest, "/sys/kernel/tracing"
    guest.run(
        f"mount -t tracefs none {tracing}; echo 1 >{tracing}/events/nvme/nvme_async_event/enable\n"
        f"nvme discover {AS_HOST} -a {OURS.ipv4} --persistent"
    )
    reload(ends, target, EXPORTS.replace("16MiB", "20MiB").replace(HOST_NQN, "another"))
    guest.wait_for(f"! grep -qs {DISKS} /sys/class/nvme-subsystem/*/subsysnqn")
    find("70f002|DISC_CHANGED", guest.run(f"cat {tracing}/trace"))
    guest.run("nvme disconnect -d nvme2")


def check_changes(ends: Ends) -> None:
    (ends.lab.logs / "exports.toml").write_text(EXPORTS)
    target = ends.our_target("azure")
    ends.connect(OURS.ipv4)
    check_namespace_changes(ends, target)
    check_two_paths(ends, target)
    check_revocation(ends, target)
    stop(target)


def make_secret(ends: Ends, name: str, options: str) -> str:
    secret = ends.guest.run(f"nvme gen-dhchap-key --nqn {HOST_NQN} {options}").strip()
    file = ends.lab.logs / name
    file.touch(0o600)
    file.write_text(secret + "\n")
    return secret


def check_authentication(ends: Ends) -> None:
    """Linux proves itself, has the target prove itself, and changes its secret under load."""
    guest = ends.guest
    wrong = make_secret(ends, "wrong.key", "")
    host = make_secret(ends, "host.key", "--hmac 1")
    controller = make_secret(ends, "controller.key", "--key-length 64")
    entry = f'nqn = "{HOST_NQN}", secret_file = "host.key"'
    entry += ', controller_secret_file = "controller.key"'
    exports = EXPORTS.replace(f'hosts = ["{HOST_NQN}"]', f"host = [{{ {entry} }}]")
    (ends.lab.logs / "exports.toml").write_text(exports)
    target = ends.our_target("azure")
    for secrets in ("", f"-S {wrong}", f"-S {host} -C {wrong}"):
        guest.run(f"nvme connect {AS_HOST} -a {OURS.ipv4} -n {DISKS} {secrets}", 1)
    require("connects to" not in target.output(), "a host has got in with no proof")
    for secrets in (f"-S {host}", f"-S {host} -C {controller}"):
        guest.run(f"nvme disconnect -n {DISKS}")
        ends.connect(OURS.ipv4, secrets)
        guest.run(f"{FIO} --filename={FILE} --size=1M --bs=64k")

    load = start_load(guest)
    successes = "dmesg | grep -c 'qid 0: authenticated with'"
    before = int(guest.run(successes))
    renewed = make_secret(ends, "host.key", "--key-length 48")
    reload(ends, target, exports)
    said = target.output()
    guest.run(f"echo {renewed} >{CONTROLLER}/dhchap_secret")
    guest.wait_for(f"(($({successes}) > {before}))")
    guest.run("sleep 3; touch /tmp/enough")
    load.finish()
    require(target.output() == said, "a new secret has cost the host a queue")
    guest.run(f"nvme disconnect -n {DISKS}")
    require("DHHC" not in stop(target), "the log has a secret")


def check_our_target(ends: Ends) -> None:
    (ends.lab.logs / "exports.toml").write_text(EXPORTS)
    target = ends.our_target("azure")
    check_discovery(ends)
    ends.connect(OURS.ipv4)
    file, ram = ends.identity(FILE), ends.identity(RAM)
    check_commands(ends)
    check_idling(ends, target)
    write_files(ends)
    ends.guest.run(f"nvme disconnect -n {DISKS}")
    stop(target)

    # This one answers by SEND with invalidate, and would prefer out-of-order delivery.
    target = ends.our_target("full", "--ooo preferred")
    ends.connect(OURS.ipv6)
    require(ends.identity(FILE) == file, "the file has another identity after a restart")
    require(ends.identity(RAM) != ram, "RAM that was lost has kept its identity")
    check_files(ends)
    target = check_upsets(ends, target)
    ends.guest.run(f"nvme disconnect -n {DISKS}")
    stop(target)

    target = ends.our_target("full", "--ooo required")
    ends.guest.run(f"nvme connect {AS_HOST} -a {OURS.ipv4} -n {DISKS}", 1)
    ends.guest.run("dmesg | grep 'Connect rejected: status 35'")
    find(LACKS_OUT_OF_ORDER, stop(target))


def check_out_of_order(ends: Ends, there: str) -> None:
    hopeful = f"{there} --ooo preferred"
    find("^delivery +in order$", ends.ours(f"identify {hopeful}", "full").finish())
    load = "--rw randrw --bs 16k --iodepth 4 --verify --force -D 1"
    find("0, verified", ends.ours(f"perf {hopeful} {load}", "full").finish())
    find(LACKS_OUT_OF_ORDER, ends.ours(f"identify {there} --ooo required", "full").finish(1))


def check_our_authentication(ends: Ends, there: str) -> None:
    guest, entry = ends.guest, f"{NVMET}/hosts/{HOST_NQN}"
    host = make_secret(ends, "host.key", "--hmac 2")
    controller = make_secret(ends, "controller.key", "--key-length 48")
    guest.run(
        f"mkdir {entry}; echo {host} >{entry}/dhchap_key\n"
        f"echo {controller} >{entry}/dhchap_ctrl_key\n"
        f"cd {NVMET}/subsystems/{LINUX}; echo 0 >attr_allow_any_host; ln -s {entry} allowed_hosts/"
    )
    there += f" --nqn {LINUX} --host-nqn {HOST_NQN}"
    one_way = f"{there} --secret-file host.key"
    both_ways = f"{one_way} --controller-secret-file controller.key"
    for group in ("null", "ffdhe2048"):
        guest.run(f"echo {group} >{entry}/dhchap_dhgroup")
        for words in (one_way, both_ways):
            load = "--rw randrw --bs 16k --iodepth 4 --verify --force -D 0.3"
            find("0, verified", ends.ours(f"perf {words} {load}").finish())
    find("has no secret", ends.ours(f"identify {there}").finish(1))
    for words in (f"{there} --secret-file", f"{one_way} --controller-secret-file"):
        find("the same secrets", ends.ours(f"identify {words} wrong.key").finish(1))
    guest.run(
        f"cd {NVMET}/subsystems/{LINUX}; rm allowed_hosts/{HOST_NQN}; echo 1 >attr_allow_any_host"
    )


def check_our_paths(ends: Ends, there: str) -> None:
    """A verifying load is spread over two of Linux's ports, and loses one."""
    guest, port = ends.guest, f"{NVMET}/ports/2"
    guest.run(
        f"mkdir {port}; cd {port}; echo rdma >addr_trtype; echo ipv4 >addr_adrfam\n"
        f"echo {THEIRS.ipv4} >addr_traddr; echo 4421 >addr_trsvcid\n"
        f"ln -s {NVMET}/subsystems/{LINUX} subsystems/"
    )
    writes = "awk '{ print $5 }' /sys/block/loop0/stat"
    before = guest.run(writes).strip()
    load = ends.ours(
        f"perf {there} --connect {THEIRS.ipv4}:4421 --rw randrw --bs 16k --iodepth 8 --verify"
        " --force -D 8"
    )
    guest.wait_for(f"(($({writes}) > {before} + 100))")
    guest.run(f"rm {port}/subsystems/{LINUX}")
    output = load.finish()
    find("reconnecting to .*:4421", output)
    find("0, verified", output)


def check_our_events(ends: Ends, there: str) -> None:
    """The NBD front end hears from Linux that its namespace has grown."""
    front_end = ends.ours(f"nbd --socket nbd {there}")
    front_end.wait_until("it listens", lambda: "listening" in front_end.output())
    ends.guest.run(
        "truncate -s 20M /tmp/image; losetup -c /dev/loop0\n"
        f"echo 1 >{NVMET}/subsystems/{LINUX}/namespaces/1/revalidate_size"
    )
    front_end.wait_until("it hears", lambda: str(20 << 20) in front_end.output())
    stop(front_end)


def check_our_initiator(ends: Ends) -> None:
    guest, logs = ends.guest, ends.lab.logs
    guest.run(
        f"modprobe -a nvmet-rdma loop; mount -t configfs none /sys/kernel/config\n"
        f"truncate -s 16M /tmp/image; mkdir {NVMET}/subsystems/{LINUX} {NVMET}/ports/1\n"
        f"cd {NVMET}/subsystems/{LINUX}; echo 1 >attr_allow_any_host; mkdir namespaces/1\n"
        "losetup -f --show /tmp/image | tr -d '\\n' >namespaces/1/device_path\n"
        f"echo 1 >namespaces/1/enable; cd {NVMET}/ports/1; echo rdma >addr_trtype\n"
        f"echo ipv4 >addr_adrfam; echo {THEIRS.ipv4} >addr_traddr; echo 4420 >addr_trsvcid"
    )
    uuid = guest.run(f"cat {NVMET}/subsystems/{LINUX}/namespaces/1/device_uuid").strip()
    there, link = f"--connect {THEIRS.ipv4}", f"{NVMET}/ports/1/subsystems/{LINUX}"
    for in_capsule in (0, 4096):
        guest.run(
            f"echo {in_capsule} >{NVMET}/ports/1/param_inline_data_size\n"
            f"ln -s {NVMET}/subsystems/{LINUX} {link}"
        )
        find(f"^{THEIRS.ipv4}:4420 +{LINUX}$", ends.ours(f"discover {there}").finish())
        info = json.loads(find("^{.*", ends.ours(f"identify {there} --json").finish())[0])
        require(info["in_capsule_bytes"] == in_capsule, "the in-capsule size is misread")
        require(info["namespaces"][0]["uuid"] == uuid, "the UUID is misread")

        data = random.Random(in_capsule).randbytes(3_000_001)
        (guest.jobs / "data").write_bytes(data)
        ends.ours(f"write jobs/data {there}").finish()
        guest.run(f"cmp -n {len(data)} /jobs/data /tmp/image")
        ends.ours(f"read copy --force --length {len(data)} {there}").finish()
        require((logs / "copy").read_bytes() == data, "what was read is not what was written")
        for size in ("512", "4096", "4608", "2M"):
            load = f"--rw randrw --bs {size} --iodepth 4 --verify --force -D 1"
            find("0, verified", ends.ours(f"perf {there} {load}").finish())
        if in_capsule:
            check_out_of_order(ends, there)
            check_our_authentication(ends, there)
            check_our_paths(ends, there)
            check_our_events(ends, there)
        guest.run(f"rm {link}")


def play(lab: Lab) -> None:
    guest = Guest(lab, *lab.tap("wire", THEIRS.mac))
    guest.run("modprobe -a virtio_net rdma_rxe nvme-rdma ext4")
    wire = guest.interface(THEIRS.mac)
    guest.run(f"{THEIRS.bring_up(wire)}\nrdma link add rxe0 type rxe netdev {wire}")
    ends = Ends(lab, guest)
    check_changes(ends)
    check_authentication(ends)
    check_our_target(ends)
    check_our_initiator(ends)
    guest.require_clean_kernel_log()
