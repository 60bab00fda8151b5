"""Unmodified programs under manaq-run on the host, against the same on rxe in a guest.

The host's kernel shares our address, and carries the programs' own TCP connections.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from host import Lab, Process, find, port_on, settings
from machine import Guest
from network import OURS, THEIRS

# Where each family of programs meets.
PINGPONG_AND_PERFTEST, QPERF, LIBFABRIC = 18515, 19765, 47592
# The guest sees none of the host's /etc, which names the providers and links libfabric's PSM.
PSM = Path("/usr/lib/x86_64-linux-gnu/libpsm_infinipath.so.1").resolve()
AS_ON_THE_HOST = f"chroot /host env RDMAV_DRIVERS=rxe LD_PRELOAD={PSM}"


@dataclass(frozen=True)
class Program:
    """Its words are a server's; a client adds `calls`. ADDRESS is the server's."""

    words: str
    result: str
    tcp_port: int | None = PINGPONG_AND_PERFTEST
    serves: str = ""
    calls: str = "ADDRESS"
    # The guest's programs are newer than the host's. Both ends run the same ones.
    is_the_hosts: bool = False

    def line(self, role: str, address: str, gid: int) -> str:
        return f"{self.words} {role}".replace("ADDRESS", address).replace("GID", str(gid))


def perftest(*tests: str, options: str = "") -> Iterator[Program]:
    """Each end takes its own device's READ depth for the other's too, unless -o gives one."""
    for test in tests:
        words, result = f"{test} -x GID -F -n 30 -u 20 {options}", r"^ *\d+ +30 "
        yield Program(words, result)
        yield Program(f"{words} -R", result, tcp_port=None)


def fio(verb: str) -> Program:
    words = "fio --name=job --ioengine=rdma --port=7471 --bs=64k --size=1m --iodepth=4 --thread"
    calls = f"--rw=write --hostname=ADDRESS --verb={verb}"
    return Program(words, "io=1024KiB", None, "--rw=read", calls, is_the_hosts=True)


# As a server on the guest's rxe, Debian 12's libfabric finds no provider.
FI_PINGPONG = Program(
    "fi_pingpong -p verbs -e msg -c -I 10 -S 9000", " 10 +=10 ", LIBFABRIC, is_the_hosts=True
)
PROGRAMS = (
    Program("ibv_rc_pingpong -g GID -c -n 30", "^30 iters"),
    Program("ibv_rc_pingpong -g GID -c -n 30 -e -N", "^30 iters"),
    Program("ibv_ud_pingpong -g GID -c -n 30 -e", "^30 iters"),
    Program("ibv_uc_pingpong -g GID -c -n 30 -s 9000", "^30 iters"),
    Program("ibv_srq_pingpong -g GID -c -n 30 -e", "^30 iters"),
    Program("ib_write_lat -c UC -x GID -F -n 30 -s 9000", r"^ *9000 +30 "),
    Program("rping -V -v -C 5 -S 3000 -a ADDRESS", "rdma-ping-4", None, "-s", "-c"),
    Program("ucmatose -c 4", "return status 0", None, "-b ADDRESS", "-s ADDRESS"),
    Program("udaddy", "return status 0", None, "-b ADDRESS", "-s ADDRESS"),
    *perftest("ib_atomic_lat", "ib_atomic_bw", "ib_read_lat", "ib_read_bw", options="-o 16"),
    *perftest("ib_send_lat -c UD", "ib_send_lat -e"),
    *perftest("ib_send_lat", "ib_send_bw", "ib_write_lat", "ib_write_bw"),
    fio("write"),
    fio("read"),
)


def tcp_listener(port: int) -> str:
    return f":{port:04X} 0*:0000 0A"


def await_listener(server: Process, port: int | None) -> None:
    """With no TCP port, it waits for the connection manager, whose log level must be info."""

    def listens() -> object:
        if port is None:
            return "listening on" in server.output()
        tables = (Path("/proc/net", name).read_text() for name in ("tcp", "tcp6"))
        return re.search(tcp_listener(port), "".join(tables))

    server.wait_until("it listens", listens)


@dataclass(frozen=True)
class Ends:
    lab: Lab
    guest: Guest
    their_gid: int
    port: dict[str, object]
    prefix: Sequence[str] = ()

    def start_ours(self, program: Program, role: str, address: str) -> Process:
        name, *arguments = program.line(role, address, 0).split()
        binary: Sequence[str | Path] = (
            [name] if program.is_the_hosts else self.lab.tree.command(name)
        )
        options = settings(port=self.port, log={"level": "info"})
        return self.lab.start(
            *self.prefix, self.lab.build / "manaq-run", *options, *binary, *arguments
        )

    def their_command(self, program: Program, role: str, address: str) -> str:
        line = program.line(role, address, self.their_gid)
        return f"{AS_ON_THE_HOST} {line}" if program.is_the_hosts else line

    def with_our_server(self, program: Program) -> None:
        server = self.start_ours(program, program.serves, OURS.ipv4)
        await_listener(server, program.tcp_port)
        find(program.result, self.guest.run(self.their_command(program, program.calls, OURS.ipv4)))
        server.finish()

    def with_their_server(self, program: Program) -> None:
        server = self.guest.start(self.their_command(program, program.serves, THEIRS.ipv4))
        self.guest.wait_for(
            f"grep -q '{tcp_listener(program.tcp_port)}' /proc/net/tcp /proc/net/tcp6"
            if program.tcp_port
            else "rdma resource show cm_id | grep -q LISTEN"
        )
        find(program.result, self.start_ours(program, program.calls, THEIRS.ipv4).finish())
        server.finish()


def check_qperf(ends: Ends) -> None:
    """Its UD tests know only LIDs, which rxe does not have."""
    tests = "rc_lat rc_bw rc_rdma_read_lat rc_rdma_write_bw ver_rc_fetch_add"
    calls = f"ADDRESS -cm1 -t 1 -to 60 {tests} quit"
    qperf = Program("qperf", r"ver_rc_fetch_add:\n.*= +[\d.]*[1-9]", QPERF, "", calls, True)
    ends.with_our_server(qperf)
    ends.with_their_server(qperf)


def start_rxe(guest: Guest) -> int:
    """Returns the index of its IPv4 GID."""
    wire = guest.interface(THEIRS.mac)
    guest.run(f"{THEIRS.bring_up(wire)}\nrdma link add rxe0 type rxe netdev {wire}")
    gids = "/sys/class/infiniband/rxe0/ports/1/gids"
    return int(guest.run(f"cd {gids}; until grep -ls ffff:c000:0202 *; do sleep 0.2; done"))


def play(lab: Lab) -> None:
    guest = Guest(lab, *lab.tap("wire", THEIRS.mac, f"{OURS.ipv4}/24"))
    guest.run("modprobe -a virtio_net rdma_rxe rdma_ucm")
    ends = Ends(lab, guest, start_rxe(guest), port_on("wire"))
    for program in PROGRAMS:
        ends.with_our_server(program)
        ends.with_their_server(program)
    ends.with_our_server(FI_PINGPONG)
    check_qperf(ends)
    guest.require_clean_kernel_log()
