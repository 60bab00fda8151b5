"""Programs in namespaces behind a router: the UDP link with no capability, and DPDK's ports."""

import errno
import json
import os
import random
import resource
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import network
from network import INTERFACE, UDP, Host
from shells import BUILD, PATIENCE_S, ROOT, eventually, main


@dataclass(frozen=True)
class Running:
    process: "subprocess.Popen[bytes]"
    out: Path
    err: Path

    def await_text(self, text: str) -> None:
        def said() -> bool:
            return text in self.out.read_text() + self.err.read_text()

        eventually(lambda: said() or self.process.poll() is not None, f"nobody says {text}")
        assert said(), self.err.read_text()

    def finish(self, status: int = 0) -> str:
        """Its results, or for a failure its messages."""
        actual = self.process.wait(PATIENCE_S)
        assert actual == status, f"{actual}: {self.out.read_text()}{self.err.read_text()}"
        return (self.err if status else self.out).read_text()


class HostsTest(unittest.TestCase):
    count = 2

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.started = 0
        try:
            self.router, self.hosts = self.enterContext(network.star(self.count))
        except network.UnavailableError as reason:
            self.skipTest(str(reason))
        self.server, self.client = self.hosts[:2]

    def start_any(self, host: Host, words: Sequence[str], script: str = "") -> Running:
        self.started += 1
        given, out, err = (self.folder / f"{self.started}.{end}" for end in ("in", "out", "err"))
        given.write_text(script)
        environment = {**os.environ, "RUNTIME_DIRECTORY": str(self.folder)}
        with given.open() as stdin, out.open("w") as stdout, err.open("w") as stderr:
            process = subprocess.Popen(
                host.command(*words),
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env={**environment, "HOME": str(self.folder), "TMPDIR": str(self.folder)},
                cwd=self.folder,
            )
        self.enterContext(process)
        self.addCleanup(process.kill)
        return Running(process, out, err)

    def start(self, host: Host, line: str, script: str = "") -> Running:
        program, *words = line.split()
        words = [*UDP, *words] if program == "run" else [*words, *UDP]
        return self.start_any(host, [str(BUILD / f"manaq-{program}"), *words], script)

    def perf(self, arguments: str, server_has: str = "") -> dict[str, Any]:
        # The ACK time-out is 0.27 s, so that an end may be without a CPU for two seconds.
        line = f"perf {arguments} -u 16 --patience {PATIENCE_S} --verify --json"
        listener = self.start(self.server, f"{line} --listen {server_has}")
        listener.await_text("listening")
        caller = self.start(self.client, f"{line} --connect {self.server.ipv4}")
        result: dict[str, Any] = json.loads(caller.finish())
        listener.finish()
        self.assertEqual((result["verified"], result["errors"]), (True, 0))
        return result

    def target(self, host: Host, more: str = "--ram 1M") -> Running:
        target = self.start(host, f"nvmf target --allow-any-host {more}")
        target.await_text("listening")
        return target

    def with_probes_answered(self, line: str) -> Running:
        """Runs it to its end. A peer that had no CPU in time was taken for another RoCE stack."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            running = self.start(self.client, f"{line} --set log.level=info")
            running.process.wait(PATIENCE_S)
            if "answers no probe" not in running.err.read_text() or time.monotonic() > deadline:
                return running

    def identify(self, address: str, status: int = 0, host: Host | None = None) -> str:
        line = f"nvmf identify --json --connect {address} --set device.resolve_timeout=1s"
        return self.start(host or self.client, line).finish(status)

    def capacity_at(self, address: str, host: Host | None = None) -> int:
        return int(json.loads(self.identify(address, host=host))["namespaces"][0]["bytes"])


class Paths(HostsTest):
    def test_each_kind_of_traffic_on_port_4791_alone(self) -> None:
        for rule in ("udp dport 4791 accept", "udp sport 4791 accept", "meta l4proto udp drop"):
            self.router.filter("forward", rule)
        for test in ("send-bw -s 5001", "write-bw -s 64k --ipv6", "read-bw -s 64k", "atomic-lat"):
            self.perf(f"{test} -n 300")
        self.perf("send-lat -c UD -s 1024 -n 300 --ipv6")
        self.perf("send-bw -s 100 -q 300 -t 2 -r 4 -n 30")  # in three sockets

    def test_a_path_that_loses_and_cuts_up_and_is_slow(self) -> None:
        self.router.filter("forward", "meta l4proto udp numgen random mod 50 0 drop")
        # A small burst makes the router send each datagram by itself.
        self.router.administer("tc qdisc add dev to0 root tbf rate 200mbit burst 3k limit 60k")
        for test in ("write-bw", "send-bw --ooo --ipv6"):
            self.assertGreater(self.perf(f"{test} -s 64k -n 60")["retransmits"], 0)

    def test_a_slow_interface_holds_the_sender_back(self) -> None:
        shaper = f"tc qdisc add dev {INTERFACE} root tbf rate 300mbit burst 3k limit 10m"
        self.client.administer(shaper)
        self.perf("write-bw -s 64k -q 8 -n 80")

    def test_injected_faults_are_caught(self) -> None:
        self.router.filter("prerouting", "ip daddr != 10.0.0.0/16 counter")
        faults = "--corrupt 0.02 --reorder 0.02 --duplicate 0.02"
        self.assertGreater(self.perf(f"write-bw -s 9000 -n 300 {faults}")["retransmits"], 0)
        self.router.administer("nft list ruleset | grep -q 'packets 0 '")

    def test_packets_can_take_a_routers_mark(self) -> None:
        self.router.filter("forward", "udp dport 4791 udp length 1048 ip ecn != ect0 drop")
        self.router.filter("forward", "udp dport 4791 udp length 1048 ip6 ecn != ect0 drop")
        for version in ("", "--ipv6"):
            self.perf(f"send-bw -s 1024 -n 10 {version}")

    def test_a_smaller_mtu_is_found_with_or_without_icmp(self) -> None:
        self.router.administer("ip link set to0 mtu 1000")
        self.target(self.server)
        load = (
            f"nvmf perf --connect {self.server.ipv4} --rw randrw --force --verify -D 0.1 --bs 16k"
        )
        self.start(self.client, load).finish()
        self.router.administer("ip link set to0 mtu 500")
        self.router.filter("output", "icmp type destination-unreachable drop")
        self.with_probes_answered(load).finish()

    def test_a_stream_goes_by_smc_r(self) -> None:
        listener = self.start(
            self.server, f"smc listen 7000 --no-fallback --peers {self.client.ipv4}"
        )
        listener.await_text("listening")
        text = random.Random(1).randbytes(300_000).hex()
        self.start(
            self.client,
            f"smc connect {self.server.ipv4} 7000 --no-fallback --peers {self.server.ipv4}",
            text,
        ).finish()
        self.assertEqual(listener.finish(), text)


class Troubles(HostsTest):
    def test_the_port_is_taken(self) -> None:
        program = (
            "import socket, time; s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('', 4791)); "
            "print('bound', flush=True); time.sleep(600)"
        )
        self.start_any(self.client, [sys.executable, "-c", program]).await_text("bound")
        self.assertIn("taken, by the kernel's rxe", self.identify(self.server.ipv4, 1))

    def test_nothing_answers(self) -> None:
        for address in (self.server.ipv4, self.server.ipv6):
            self.assertIn("nothing answers on its UDP port 4791", self.identify(address, 1))
        self.client.administer("ip route delete default")
        self.assertIn("Network is unreachable", self.identify(self.server.ipv4, 1))

    def test_there_is_a_nat(self) -> None:
        self.router.administer(
            "nft 'add table ip n; add chain ip n c { type nat hook postrouting priority 100; }; "
            "add rule ip n c masquerade'"
        )
        self.target(self.server)
        client = self.with_probes_answered(f"nvmf identify --connect {self.server.ipv4}")
        self.assertRegex(client.finish(1), "a NAT .* arrives from 10.0.0.1:")

    def test_the_paths_mtu_is_smaller_than_a_queue_pairs(self) -> None:
        self.router.administer("ip link set to0 mtu 1000")
        self.start(self.server, "perf write-bw -n 9 --listen").await_text("listening")
        caller = self.start(self.client, f"perf write-bw -n 9 --connect {self.server.ipv4}")
        caller.await_text("the path's MTU is 1000")

    def test_bad_settings(self) -> None:
        for setting, cause in (
            ("port.device=", "port.device is empty"),
            ("port.device=eth9", "No such device"),
            ("device.addresses=10.9.9.9", "10.9.9.9 is not one of its addresses"),
            ("port.vlan=5", "the VLAN's interface"),
        ):
            shell = self.start_any(self.client, [str(BUILD / "manaq-cli"), *UDP, "--set", setting])
            self.assertNotEqual(shell.process.wait(PATIENCE_S), 0)
            self.assertIn(cause, shell.err.read_text())

    def test_a_target_needs_its_list_of_hosts(self) -> None:
        self.assertIn("--allow", self.start(self.server, "nvmf target --ram 1M").finish(2))


class Sharing(HostsTest):
    count = 4

    def test_each_port_leads_to_its_process_whichever_ends(self) -> None:
        ports = (4420, 4421, 4422)
        targets = [
            self.target(self.server, f"--ram {size}M --port {port}")
            for size, port in enumerate(ports, 1)
        ]
        second = self.start(self.server, "nvmf target --allow-any-host --ram 1M")
        self.assertIn("another process", second.finish(1))
        targets[0].process.kill()  # which made the sockets
        targets[0].process.wait(PATIENCE_S)
        targets[1].process.send_signal(signal.SIGSTOP)
        self.assertEqual(self.capacity_at(f"{self.server.ipv4}:4422"), 3 << 20)
        targets[1].process.send_signal(signal.SIGCONT)
        self.assertEqual(self.capacity_at(f"[{self.server.ipv6}]:4421"), 2 << 20)
        self.assertIn("no listener", self.identify(self.server.ipv4, 1))
        self.target(self.server, "--ram 4M")
        self.assertEqual(self.capacity_at(self.server.ipv4), 4 << 20)

    def test_processes_of_one_host_meet_in_memory(self) -> None:
        self.server.filter("output", "meta l4proto udp drop")
        self.target(self.server)
        for address in (self.server.ipv4, "127.0.0.1", self.server.ipv6):
            self.assertEqual(self.capacity_at(address, self.server), 1 << 20)
        shell = self.start(self.server, "cli", f"listen 1\nwait closed timeout={PATIENCE_S}s\n")
        shell.await_text("Listening on port 1")
        peer = self.start(self.server, "cli", "connect 127.0.0.1 1\nsleep 600\n")
        shell.await_text("connected")
        peer.process.kill()
        shell.await_text("has ended")

    def test_programs_that_start_both_ends_do_so_beside_a_target(self) -> None:
        self.server.filter("output", "meta l4proto udp drop")
        self.target(self.server)
        for line in ("nvmf perf -D 0.1", "smc perf -D 0.1", "perf write-bw -n 99"):
            result = json.loads(self.start(self.server, f"{line} --verify --json").finish())
            self.assertEqual((result["verified"], result["errors"]), (True, 0), line)
        self.assertIn(" 0 failed", self.start(self.server, "cli --self-test").finish())

    def test_a_listening_shell_sleeps_until_a_peer_calls(self) -> None:
        shell = self.start(self.server, "cli", "listen 1\nsleep 600\n")
        shell.await_text("Listening on port 1")

        def wake_ups() -> list[str]:
            threads = sorted(Path(f"/proc/{shell.process.pid}/task").glob("*/status"))
            lines = [line for thread in threads for line in thread.read_text().splitlines()]
            return [line for line in lines if line.startswith("voluntary_ctxt_switches")]

        def sleeps() -> bool:
            before = wake_ups()
            time.sleep(0.5)
            return wake_ups() == before

        eventually(sleeps, "the shell keeps waking")
        self.start(self.client, "cli", f"connect {self.server.ipv4} 1\n").finish()
        shell.await_text("is connected from")

    def test_six_hosts_leave_the_user_and_each_program_their_descriptors(self) -> None:
        limited = ["prlimit", "--nofile=1024:"]
        with network.star(6) as (_, hosts):
            for host in [*hosts, hosts[0]]:
                words = [*limited, str(BUILD / "manaq-cli"), *UDP]
                shell = self.start_any(host, words, "create pair\nsleep 600\n")
                shell.await_text("QP")
                numbers = [int(fd.name) for fd in Path(f"/proc/{shell.process.pid}/fd").iterdir()]
                if resource.getrlimit(resource.RLIMIT_NOFILE)[1] >= 2048:
                    self.assertLess(sum(number < 1024 for number in numbers), 192)
            program = (
                "import socket; ends = socket.socketpair(); socket.send_fds(ends[0], [b'x'], [0])"
            )
            self.start_any(hosts[0], [*limited, sys.executable, "-c", program]).finish()

    def test_three_hosts_on_a_target_through_loss_and_a_bottleneck(self) -> None:
        self.router.filter("forward", "numgen random mod 200 0 drop")
        self.router.administer("tc qdisc add dev to0 root tbf rate 500mbit burst 64k limit 200k")
        self.target(self.server, "--ram 4M --ram 4M --ram 4M --workers 2")
        line = f"nvmf perf --connect {self.server.ipv4} --force --verify --json -D 1 --bs 16k"
        loads = [
            self.start(host, f"{line} --rw randrw --namespace {number}")
            for number, host in enumerate(self.hosts[1:], 1)
        ]
        for result in (json.loads(load.finish()) for load in loads):
            self.assertEqual((result["verified"], result["errors"]), (True, 0))
            self.assertGreater(result["iops"], 0)


class Served(HostsTest):
    """The first host's programs use the adapter of its manaq-softnic, with no setting."""

    def setUp(self) -> None:
        super().setUp()
        self.adapter = self.start(self.server, "softnic --socket adapter --set log.level=info")
        self.adapter.await_text("listening")

    def served(self, line: str, script: str = "", within: Sequence[str] = ()) -> Running:
        program, *words = line.split()
        words = [*within, str(BUILD / f"manaq-{program}"), *words, "--device", "vfio-user:adapter"]
        return self.start_any(self.server, words, script)

    def test_a_client_accepts_beside_the_hosts_other_processes_until_it_ends(self) -> None:
        self.target(self.server, "--ram 2M --port 4421")
        line = "nvmf target --allow-any-host --ram 1M"
        self.assertIn("another process", self.served(f"{line} --port 4421").finish(1))
        target = self.served(line)
        target.await_text("listening")
        for address in (self.server.ipv4, self.server.ipv6):
            self.assertEqual(self.capacity_at(address), 1 << 20)
        self.assertEqual(self.capacity_at(f"{self.server.ipv4}:4421"), 2 << 20)
        self.assertEqual(self.capacity_at("127.0.0.1", self.server), 1 << 20)
        self.assertIn("another process", self.start(self.server, line).finish(1))
        target.process.kill()
        log = self.adapter.err
        eventually(
            lambda: "a client has left" in log.read_text().split("a client has the adapter")[-1],
            "the client stays",
        )
        self.assertIn("no listener", self.identify(self.server.ipv4, 1))
        self.target(self.server, "--ram 4M")
        self.assertEqual(self.capacity_at(self.server.ipv4), 4 << 20)

    def test_a_client_connects_even_from_a_namespace_with_no_network(self) -> None:
        self.assertIn(
            "nothing answers on its UDP port 4791",
            self.served(f"nvmf identify --connect {self.client.ipv4}").finish(1),
        )
        self.target(self.client)
        load = "nvmf perf --rw randrw --force --verify --json -D 0.1 --bs 16k --connect"
        for address, within in (
            (self.client.ipv4, ()),
            (self.client.ipv6, ()),
            (self.client.ipv4, ("unshare", "--map-current-user", "--net")),
        ):
            result = json.loads(self.served(f"{load} {address}", within=within).finish())
            self.assertEqual((result["verified"], result["errors"]), (True, 0))

    def test_a_client_learns_that_a_process_of_its_host_has_ended(self) -> None:
        shell = self.served("cli", f"listen 1\nwait closed timeout={PATIENCE_S}s\n")
        shell.await_text("Listening on port 1")
        peer = self.start(self.server, "cli", "connect 127.0.0.1 1\nsleep 600\n")
        shell.await_text("connected")
        peer.process.kill()
        shell.await_text("has ended")

    def test_a_client_that_is_not_manaq_is_refused_with_the_cause(self) -> None:
        version = struct.pack("<HHIIIHH", 0, 1, 20, 0, 0, 0, 1)
        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(PATIENCE_S)
            client.connect(str(self.folder / "adapter"))
            client.sendall(version)
            self.assertEqual(struct.unpack("<12xI", client.recv(16)), (errno.ENOTSUP,))
        self.adapter.await_text("only manaq's driver can share the host's addresses")


class DpdkPorts(HostsTest):
    def packet_port(self, interface: str) -> list[str]:
        return ["--set", "port.kind=dpdk", "--set", f"port.device=net_af_packet0,iface={interface}"]

    def test_a_program_shares_its_own_port(self) -> None:
        eal = [
            "--no-huge",
            "-m256",
            "--no-pci",
            "--no-shconf",
            "--no-telemetry",
        ]
        eal.append(f"--lcores=0@{min(os.sched_getaffinity(0))}")
        words = [str(BUILD / "examples/shared_port"), *eal, "--vdev=net_af_packet0,iface=to0"]
        server = self.start_any(network.Root(self.router.pid), words)
        server.await_text("listening")
        self.server.administer("echo own | timeout 9 bash -c 'cat >/dev/udp/10.0.0.1/9'")
        address = ["--set", "device.addresses=192.0.2.2", *self.packet_port(INTERFACE)]
        words = [str(BUILD / "examples/echo_client"), *address]
        self.assertEqual(self.start_any(network.Root(self.server.pid), words).finish(), "hello\n")
        self.assertRegex(server.finish(), r"\n[1-9]\d* frames were not for manaq")

    def test_a_missing_capability_is_named(self) -> None:
        shell = self.start_any(
            self.client, [str(BUILD / "manaq-cli"), *self.packet_port(INTERFACE)]
        )
        self.assertIn("this process lacks CAP_NET_RAW", shell.finish(1))

    def test_real_memif(self) -> None:
        def end(role: str, line: str) -> Running:
            device = f"net_memif0,role={role},socket={self.folder}/memif,socket-abstract=no"
            port = ["--set", "port.kind=dpdk", "--set", f"port.device={device}"]
            return self.start_any(self.server, [str(BUILD / "manaq-nvmf"), *line.split(), *port])

        end("server", "target --ram 1M --allow-any-host").await_text("listening")
        load = "perf --connect 192.0.2.1 --rw randrw --force --verify --json -D 0.1"
        self.assertTrue(json.loads(end("client", load).finish())["verified"])


class Verbs(HostsTest):
    def test_rping(self) -> None:
        for address in (self.server.ipv4, self.server.ipv6):
            line = f"run --set log.level=info rping -V -v -C 5 -S 9000 -a {address}"
            server = self.start(self.server, f"{line} -s")
            server.await_text("listening")
            self.assertIn("rdma-ping-4", self.start(self.client, f"{line} -c").finish())
            server.finish()

    def test_a_listener_on_loopback_is_for_its_own_host(self) -> None:
        line = "run --set log.level=info rping -V -v -C 5"
        server = self.start(self.server, f"{line} -s -a 127.0.0.1")
        server.await_text("listening on 127.0.0.1")
        stranger = self.start(self.client, f"{line} -c -a {self.server.ipv4}")
        stranger.await_text("RDMA_CM_EVENT_REJECTED, error 8")
        self.assertIn("rdma-ping-4", self.start(self.server, f"{line} -c -a 127.0.0.1").finish())
        server.finish()

    def test_libfabric_offers_the_interfaces_address(self) -> None:
        offered = self.start(self.server, "run fi_info -p verbs -t FI_EP_MSG -v").finish()
        self.assertIn(f"src_addr: fi_sockaddr_in://{self.server.ipv4}:0", offered)
        self.assertNotIn("127.0.0.1", offered)

    def test_eight_mpi_ranks_on_two_hosts_through_loss(self) -> None:
        self.router.filter("forward", "meta l4proto udp numgen random mod 200 0 drop")
        self.router.filter("forward", "udp dport 4791 counter")
        # It stands in for ssh.
        agent = self.folder / "enter"
        far = f"nsenter -t {self.client.pid} -n unshare -u"
        agent.write_text(f'#!/bin/sh\nshift\nexec {far} sh -c "hostname far; $*"\n')
        agent.chmod(0o700)
        rank = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", str(BUILD / "manaq-run"), *UDP]
        job = [
            *("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
            *(
                "--mca",
                "plm_rsh_agent",
                str(agent),
                "--mca",
                "btl",
                "self",
                "--leave-session-attached",
            ),
            *("--host", f"{self.server.ipv4}:4,{self.client.ipv4}:4", "-np", "8", *rank),
            *("/usr/bin/python3", str(ROOT / "tests/verbs/programs/mpi_job.py")),
        ]
        output = self.start_any(network.Root(self.server.pid), job).finish()
        for number in range(8):
            self.assertIn(f"rank {number} of 8: wrong: []", output)
        self.router.administer("nft list ruleset | grep -Eq 'bytes [0-9]{7}'")


if __name__ == "__main__":
    main()
