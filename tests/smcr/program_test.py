"""manaq-smc, as its users run it. The first argument is the program."""

import contextlib
import fcntl
import hashlib
import json
import os
import random
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
import unittest
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

PROGRAM = sys.argv.pop(1)
LOOPBACK = "127.0.0.1"
PATIENCE_S = 120
PIPED_MIB = int(os.environ.get("MANAQ_PIPED_MIB", "1024"))
Process = subprocess.Popen[bytes]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def pipe(end: IO[bytes] | None) -> IO[bytes]:
    assert end is not None
    return end


def first_line(process: Process) -> str:
    select.select([pipe(process.stderr)], [], [], PATIENCE_S)
    return pipe(process.stderr).readline().decode()


def run(words: str) -> subprocess.CompletedProcess[str]:
    command = [PROGRAM, *words.split()]
    return subprocess.run(
        command, input="", capture_output=True, text=True, timeout=PATIENCE_S, check=False
    )


@contextlib.contextmanager
def started(command: list[str], stdin: int, stdout: int | IO[bytes]) -> Iterator[Process]:
    with subprocess.Popen(
        command, bufsize=0, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE
    ) as process:
        watchdog = threading.Timer(PATIENCE_S, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


class Case(unittest.TestCase):
    def setUp(self) -> None:
        self.port = free_port()

    def start(
        self, words: str, stdin: int = subprocess.PIPE, stdout: int | IO[bytes] = subprocess.PIPE
    ) -> Process:
        return self.enterContext(started([PROGRAM, *words.split()], stdin, stdout))

    def serve(
        self, words: str, stdin: int = subprocess.PIPE, stdout: int | IO[bytes] = subprocess.PIPE
    ) -> Process:
        server = self.start(f"{words} --bind {LOOPBACK}", stdin, stdout)
        self.assertIn("listening on 127.0.0.1:", first_line(server))
        return server

    def assert_ends(self, process: Process, status: int, words: str = "") -> None:
        said = pipe(process.stderr).read().decode()
        self.assertEqual(process.wait(), status, said)
        self.assertIn(words, said)


class Copying(Case):
    def test_a_gibibyte_keeps_its_checksum(self) -> None:
        server = self.serve(f"listen {self.port} --profile minimal", subprocess.DEVNULL)
        client = self.start(f"connect {LOOPBACK} {self.port}")
        noise = random.Random(1).randbytes(2 << 20)

        def feed() -> str:
            digest = hashlib.sha1()
            with open(pipe(client.stdin).fileno(), "wb", closefd=False) as sink:
                for index in range(PIPED_MIB):
                    block = memoryview(noise)[index * 997 :][: 1 << 20]
                    digest.update(block)
                    sink.write(block)
            pipe(client.stdin).close()
            return digest.hexdigest()

        with ThreadPoolExecutor() as pool:
            sent = pool.submit(feed)
            digest = hashlib.sha1()
            while block := pipe(server.stdout).read(1 << 20):
                digest.update(block)
        self.assertEqual(digest.hexdigest(), sent.result())
        self.assert_ends(client, 0, "over SMC-R v2")
        self.assert_ends(server, 0, "over SMC-R v2")

    def test_an_answer_may_follow_the_end_of_the_question(self) -> None:
        server = self.serve(f"listen {self.port}")
        client = self.start(f"connect localhost {self.port} --smc-version 1")
        pipe(client.stdin).write(b"question")
        pipe(client.stdin).close()
        self.assertEqual(pipe(server.stdout).read(), b"question")
        pipe(server.stdin).write(b"answer")
        pipe(server.stdin).close()
        self.assertEqual(pipe(client.stdout).read(), b"answer")
        self.assert_ends(client, 0, "over SMC-R v1")
        self.assert_ends(server, 0)

    def test_a_peer_that_is_killed_or_interrupted_is_a_failure(self) -> None:
        for end in (signal.SIGKILL, signal.SIGTERM):
            port = free_port()
            server = self.serve(f"listen {port}", subprocess.DEVNULL)
            client = self.start(f"connect {LOOPBACK} {port}")
            pipe(client.stdin).write(b"half")
            self.assertEqual(pipe(server.stdout).read(4), b"half")
            client.send_signal(end)
            self.assertNotEqual(client.wait(), 0)
            self.assert_ends(server, 1, "cannot use the stream with 127.0.0.1:")

    def test_output_that_cannot_be_written_fails_both_ends(self) -> None:
        full = self.enterContext(open("/dev/full", "wb"))  # noqa: SIM115
        server = self.serve(f"listen {self.port}", stdout=full)
        client = self.start(f"connect {LOOPBACK} {self.port}")
        pipe(client.stdin).write(b"data")
        self.assert_ends(server, 1, "No space left on device")
        self.assert_ends(client, 1, "cannot use the stream")

    def test_the_sender_waits_until_its_last_bytes_are_read(self) -> None:
        server = self.serve(f"listen {self.port}", subprocess.DEVNULL)
        client = self.start(f"connect {LOOPBACK} {self.port}")
        pipe(client.stdin).write(bytes(200_000))  # more than a pipe takes, and less than a ring
        pipe(client.stdin).close()
        self.assertRaises(subprocess.TimeoutExpired, client.wait, 0.5)
        pipe(server.stdout).close()
        self.assert_ends(server, 1, "Broken pipe")
        self.assert_ends(client, 1, "cannot use the stream")

    def test_one_signal_ends_a_program_whose_output_is_blocked(self) -> None:
        server = self.serve(f"listen {self.port}", subprocess.DEVNULL)
        client = self.start(f"connect {LOOPBACK} {self.port}")
        pipe(client.stdin).write(bytes(200_000))  # more than a pipe takes, and less than a ring
        self.assertEqual(pipe(server.stdout).read(1), bytes(1))
        self.assertRaises(subprocess.TimeoutExpired, server.wait, 0.2)
        server.terminate()
        self.assert_ends(server, 1, "interrupted")

    def test_a_plain_client_gets_tcp_and_is_told_why(self) -> None:
        server = self.serve(f"listen {self.port}", subprocess.DEVNULL)
        with socket.create_connection((LOOPBACK, self.port)) as plain:
            plain.sendall(b"plain")
        self.assertEqual(pipe(server.stdout).read(), b"plain")
        self.assert_ends(server, 0, "plain TCP, because the peer on this host does not offer")

    def test_a_peer_that_ends_its_stream_does_not_end_the_input(self) -> None:
        server = self.serve(f"listen {self.port}")
        socket.create_connection((LOOPBACK, self.port)).close()
        self.assertEqual(pipe(server.stdout).read(), b"")
        pipe(server.stdin).write(b"too late")
        pipe(server.stdin).close()
        self.assert_ends(server, 1, "cannot use the stream")

    def test_a_fallback_can_be_ruled_out(self) -> None:
        with socket.create_server((LOOPBACK, 0)) as plain:
            done = run(f"connect {LOOPBACK} {plain.getsockname()[1]} --no-fallback")
        self.assertEqual(done.returncode, 1)
        self.assertIn("cannot use SMC-R with", done.stderr)


class Ending(Case):
    """A reader whose output is a full pipe has not read the rest of its ring."""

    DATA = bytes(index % 251 for index in range(200_000))

    def write(self, ending: str) -> tuple[Process, Process]:
        port = free_port()
        reader = self.serve(f"listen {port}")
        link = f"--set port.socket=manaq-smc-{port} --set device.addresses=192.0.2.2"
        words = f"{ending} {LOOPBACK} {port} {len(self.DATA)} {link} --set workers.idle=sleep"
        command = [os.environ["MANAQ_WRITER"], *words.split()]
        writer = self.enterContext(started(command, subprocess.DEVNULL, subprocess.DEVNULL))
        self.assertIn("written over SMC-R v2", first_line(writer))
        return writer, reader

    def test_a_program_ends_only_once_its_stream_has_been_read(self) -> None:
        for ending in ("close", "shutdown", "stop", "own-loop"):
            writer, reader = self.write(ending)
            self.assertRaises(subprocess.TimeoutExpired, writer.wait, 0.3)
            self.assertTrue(pipe(reader.stdout).read() == self.DATA, ending)
            self.assert_ends(writer, 0)

    def test_a_reader_that_fails_or_dies_fails_the_writer(self) -> None:
        for end in (lambda reader: pipe(reader.stdout).close(), subprocess.Popen.kill):
            writer, reader = self.write("close")
            end(reader)
            self.assert_ends(writer, 1, "cannot deliver the last")

    def test_a_relay_that_stops_waits_for_its_reader(self) -> None:
        reader = self.serve(f"listen {self.port}")
        entrance = free_port()
        relay = self.serve(f"relay client {entrance} {LOOPBACK} {self.port}")
        pipe(reader.stdin).close()
        with socket.create_connection((LOOPBACK, entrance), PATIENCE_S) as caller:
            caller.sendall(self.DATA)
            caller.shutdown(socket.SHUT_WR)
            self.assertEqual(caller.recv(1), b"")
        self.assertRaises(subprocess.TimeoutExpired, relay.wait, 0.5)
        relay.terminate()
        self.assertIn("connected", first_line(relay))
        self.assertIn("waiting for 192.0.2.1 to read", first_line(relay))
        self.assertTrue(pipe(reader.stdout).read() == self.DATA)
        self.assert_ends(relay, 0)

    def test_the_example_gets_its_echo(self) -> None:
        command = [os.environ["MANAQ_EXAMPLE"], "--set", "port.kind=none"]
        said = subprocess.check_output(command, text=True, timeout=PATIENCE_S)
        self.assertEqual(said, "hello over SMC-R v2\n")


def resident_mib(process: Process) -> int:
    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") >> 20


class Relaying(Case):
    MOST_STREAMS = 64

    def setUp(self) -> None:
        super().setUp()
        self.target = self.enterContext(socket.create_server((LOOPBACK, 0)))
        self.target.settimeout(PATIENCE_S)
        self.far = self.serve(f"relay server {self.port} {LOOPBACK} {self.target.getsockname()[1]}")
        self.entrance = free_port()
        self.near = self.serve(
            f"relay client {self.entrance} {LOOPBACK} {self.port} --max-streams {self.MOST_STREAMS}"
        )

    def call(self) -> tuple[socket.socket, socket.socket]:
        caller = socket.create_connection((LOOPBACK, self.entrance), PATIENCE_S)
        return self.enterContext(caller), self.enterContext(self.target.accept()[0])

    def test_callers_beyond_the_limit_wait_and_memory_comes_back(self) -> None:
        calls = [self.call() for _ in range(self.MOST_STREAMS)]
        peak = resident_mib(self.far)
        late = self.enterContext(socket.create_connection((LOOPBACK, self.entrance), PATIENCE_S))
        while "callers wait while 64 streams are open" not in (line := first_line(self.near)):
            self.assertIn("connected", line)
        self.assertEqual(select.select([self.target], [], [], 0.2)[0], [])
        for call in calls:
            for end in call:
                end.close()
        late.sendall(b"x")
        self.assertEqual(self.enterContext(self.target.accept()[0]).recv(1), b"x")
        deadline = time.monotonic() + PATIENCE_S
        while resident_mib(self.far) > peak - self.MOST_STREAMS // 2:
            self.assertLess(time.monotonic(), deadline, "the relay keeps its memory")
            time.sleep(0.1)

    def test_what_came_before_a_reset_is_delivered_before_it(self) -> None:
        # More than the sink's kernel takes, so the relays hold the rest.
        data = random.Random(1).randbytes(600_000)
        for source, sink in (self.call(), self.call()[::-1]):
            source.sendall(data)
            while fcntl.ioctl(source, termios.TIOCOUTQ, bytes(4)) != bytes(4):
                time.sleep(0.001)
            source.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            source.close()
            sink.sendall(b"this meets the failure")
            time.sleep(0.1)
            with sink.makefile("rb") as stream:
                self.assertTrue(stream.read(len(data)) == data)
                self.assertRaises(ConnectionResetError, stream.read)

    def test_unmodified_programs_talk_through_two_relays(self) -> None:
        def send(end: socket.socket, data: bytes) -> None:
            end.sendall(data)
            end.shutdown(socket.SHUT_WR)

        for seed, (caller, called) in enumerate([self.call() for _ in range(3)]):
            for source, sink in ((caller, called), (called, caller)):
                data = random.Random(seed).randbytes(2_000_000)
                threading.Thread(target=send, args=(source, data)).start()
                with sink.makefile("rb") as stream:
                    self.assertTrue(stream.read() == data)

        caller, called = self.call()
        self.near.terminate()
        self.assert_ends(self.near, 0, "over SMC-R v2")
        for end in (caller, called):
            with self.assertRaises(ConnectionResetError):
                end.recv(1)
        self.assertIsNone(self.far.poll())


class Measuring(unittest.TestCase):
    def test_both_layouts_report_version_2(self) -> None:
        for options, memory in (("", 20_480), ("--max-recv-sge 1", 524_288)):
            done = run(f"perf --json --verify -D 0.1 {options}")
            self.assertEqual(done.returncode, 0, done.stderr)
            line = json.loads(done.stdout)
            self.assertEqual((line["version"], line["fallback"], line["errors"]), (2, False, 0))
            self.assertEqual((line["receive_memory"], line["verified"]), (memory, True))
            self.assertGreater(min(line["gbit_s"], line["latency_ns"]["p50"]), 0)

    def test_the_two_ends_share_no_address(self) -> None:
        done = run("perf -D 0.1 --no-fallback --set device.addresses=192.0.2.1,192.0.2.2")
        self.assertEqual(done.returncode, 0, done.stderr)


class Usage(unittest.TestCase):
    def test_bad_usage_is_status_2_and_names_the_cause(self) -> None:
        for words, cause in (
            ("", "COMMAND"),
            ("lisen", "the commands are"),
            ("listen", "PORT"),
            ("listen 70000", "65535"),
            ("relay sideways 1 127.0.0.1 2", "client"),
            ("perf --ring 5000", "a power of two"),
            ("perf --eid a_b", "an EID has"),
            ("listen 7000 --tap one", "go together"),
            ("listen 7000 --tap manaq-none --uplink lo", "ip tuntap add manaq-none"),
        ):
            done = run(words)
            self.assertEqual((done.returncode, done.stdout), (2, ""), words)
            self.assertEqual(done.stderr.count("manaq-smc: "), 1, done.stderr)
            self.assertIn(cause, done.stderr)


# Two hosts, each a network namespace with a tap, joined by a veth pair.
HOST = """
ip tuntap add tap0 mode tap
ip address add 198.51.100.$1/24 dev tap0
ip link set tap0 up
touch "$2/host$1"
until ip link set wire$1 up 2>/dev/null; do sleep 0.02; done
echo 1 >/proc/sys/net/ipv4/conf/wire$1/arp_ignore
shift 2
exec "$@"
"""


class Taps(Case):
    def host(self, number: int, folder: str, words: str) -> Process:
        options = f"--tap tap0 --uplink wire{number} --set port.socket={folder}/link"
        command = ["unshare", "--net", "sh", "-ec", HOST, "-", str(number), folder, PROGRAM]
        process = self.enterContext(
            started([*command, *f"{words} {options}".split()], subprocess.PIPE, subprocess.PIPE)
        )
        while not Path(folder, f"host{number}").exists():
            self.assertIsNone(process.poll())
            time.sleep(0.01)
        return process

    def test_hosts_find_each_other_by_the_tcp_option(self) -> None:
        probe = "unshare --net ip tuntap add probe mode tap"
        if subprocess.run(probe, shell=True, capture_output=True, check=False).returncode != 0:
            print("skipped: it needs root, iproute2 and /dev/net/tun")
            self.skipTest("no tap")
        for options, transport in (("", "SMC-R v2"), ("--smc-version 2 --eid X", "plain TCP")):
            folder = self.enterContext(tempfile.TemporaryDirectory())
            server = self.host(1, folder, "listen 7000")
            client = self.host(2, folder, f"connect 198.51.100.1 7000 {options}")
            inside = ["nsenter", f"--net=/proc/{server.pid}/ns/net", "ip", "link"]
            subprocess.run([*inside, "add", "wire1", "type", "veth", "peer", "wire2"], check=True)
            self.assertIn("listening", first_line(server))
            subprocess.run([*inside, "set", "wire2", "netns", str(client.pid)], check=True)
            data = random.Random(1).randbytes(300_000)
            with ThreadPoolExecutor() as pool:
                heard = pool.submit(server.communicate, b"")
                said = client.communicate(data)[1].decode()
            self.assertEqual((client.returncode, server.returncode), (0, 0), said)
            self.assertTrue(heard.result()[0] == data)
            self.assertIn(f"over {transport}", said)


if __name__ == "__main__":
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    result = unittest.main(exit=False).result
    SKIPPED = 77
    sys.exit(1 if not result.wasSuccessful() else SKIPPED if result.skipped else 0)
