import json
import os
import pty
import re
import resource
import signal
import socket
import stat
import subprocess

from attachments import AttachTest
from shells import BUILD, PATIENCE_S, ROOT, eventually, main, read_some
from transcripts_test import check_transcript, transcripts_of

NOBODY = 65534
# More than the ten clients that DPDK takes, but for a slow build.
MANY = int(os.environ.get("MANAQ_MANY_PROCESSES", "12"))


class Commands(AttachTest):
    def test_it_sees_what_the_process_itself_does(self) -> None:
        own = self.shell("--set", "workers.count=3")
        own("create pair worker=2", "post write 0 size=5000", "poll qp 0 count=1", "post send 0")
        other = self.attach(own.process)
        first, second = other("show qp")["qps"]
        self.assertEqual(
            [first[key] for key in ("state", "peer", "dest_qpn", "worker", "thread_name")],
            ["RTS", "192.0.2.1", second["qpn"], 2, "manaq-worker"],
        )
        self.assertEqual(
            other(f"dump qp {first['qpn']} sq"), own("dump qp 0 sq") | {"moved": False}
        )
        self.assertEqual(other(f"dump cq {first['send_cq']}"), own("dump cq 0") | {"moved": False})
        self.assertEqual(other(f"show cq {first['send_cq']}")["qps"], [first["qpn"]])
        self.assertEqual(other(f"show qp qpn:{first['qpn']}")["counters"]["sends"], 2)
        eventually(lambda: "post a receive" in other.findings(first["qpn"]), "no RNR")
        for command in ("show pkeys", "show neighbours", "show config", "show faults"):
            self.assertEqual(other(command), own(command))
        for command in ("show device", "show port"):
            self.assertLessEqual(other(command).keys(), own(command).keys())
        self.assertIn(own("show mr 0")["rkey"], [mr["rkey"] for mr in other("show mr")["mrs"]])
        self.assertEqual(other("show port stats")["requests"], 2)
        self.assertEqual(other("clear port stats", "show port xstats")["sends"], 0)

    def test_faults_a_capture_and_the_log_level_reach_running_traffic(self) -> None:
        log = self.enterContext((self.folder / "log").open("wb"))
        command = [str(BUILD / "manaq-cli"), "--auto-start"]
        busy = self.start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
        assert busy.stdout is not None
        busy.stdout.readline()
        self.attach(busy)("set faults loss=2% seed=5", "set log debug", "quit")

        other = self.attach(busy)
        self.assertEqual(other("show faults")["loss"], 0.02)
        eventually(lambda: other("show port stats")["retransmits"] > 0, "nothing is lost")
        self.assertRegex(
            (self.folder / "log").read_text(), r"^\d{4}-\d\d-\d\dT[\d:.]{15}Z manaq: debug: "
        )
        self.assertIn("no regular file", self.refusal(busy.pid, "capture start /dev/stderr"))
        usual = resource.prlimit(busy.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(busy.pid, resource.RLIMIT_NOFILE, (8, usual[1]))
        self.assertIn("no descriptor to spare", self.refusal(busy.pid))
        resource.prlimit(busy.pid, resource.RLIMIT_NOFILE, usual)
        capture = self.folder / "é, 100%.pcapng"
        self.assertEqual(other(f'capture start "{capture.name}"')["capture"], str(capture))
        eventually(lambda: capture.stat().st_size > 2000, "no frame is captured")
        self.assertIsNone(other("capture stop", "show capture")["capture"])
        other(f'capture start "{capture.name}"')
        resource.prlimit(busy.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        eventually(lambda: other("show capture")["capture"] is None, "it runs with no room")
        resource.prlimit(busy.pid, resource.RLIMIT_FSIZE, resource.getrlimit(resource.RLIMIT_FSIZE))
        self.assertEqual(other(f'capture start "{capture.name}"')["capture"], str(capture))
        other("capture stop")
        self.assertEqual(other("set log off", "set faults off")["loss"], 0)
        busy.terminate()
        self.assertEqual(busy.wait(PATIENCE_S), 0)
        self.assertRaisesRegex(Exception, "it has ended", other, "show port")

    def test_a_log_on_a_terminal_has_no_time(self) -> None:
        terminal, device = pty.openpty()
        self.addCleanup(os.close, terminal)
        self.addCleanup(os.close, device)
        process = self.ready(self.subject("qps", "1", stderr=device))
        self.attach(process)("set log level debug", "show port xstats")
        self.assertRegex(read_some(terminal), b"^manaq: debug: ")

    def test_a_worker_that_is_stuck_is_named_and_its_queues_are_read(self) -> None:
        process = self.ready(self.subject("blocked"))
        shell = self.attach(process)
        (qp,) = shell("show qp")["qps"]
        self.assertEqual((qp["worker"], qp["polled"], qp["sends_outstanding"]), (2, False, 1))
        self.assertEqual(shell(f"dump qp {qp['qpn']}")["entries"][0]["wr_id"], 77)
        wanted = f"to post a receive.*its thread, {qp['thread']}, is sleeping"
        eventually(lambda: re.search(wanted, shell.findings(qp["qpn"])), "no such finding")
        metrics = self.metrics(process, answering=2)
        self.assertEqual(metrics("manaq_worker_answered"), [1, 1, 0])
        self.assertEqual(metrics("manaq_worker_tasks"), [0, 0])
        self.assertIn("Worker 2 has not answered", metrics.notices)
        self.end(process)

    def test_it_lists_more_queue_pairs_than_a_reply_holds(self) -> None:
        count = int(os.environ.get("MANAQ_MANY_QPS", "10000"))
        process = self.ready(self.subject("qps", str(count)))
        shell = self.attach(process)
        qps = shell("show qp all")["qps"]
        self.assertEqual(len({qp["qpn"] for qp in qps if qp["dest_qpn"] == qp["qpn"]}), count)
        self.assertEqual(shell("show cq")["cqs"][0]["qps"], [qp["qpn"] for qp in qps])
        self.assertEqual(self.metrics(process)("manaq_connections", state="RTS"), [count])

    def test_a_served_adapter_has_its_counters_and_its_client_the_rest(self) -> None:
        own = self.shell("--device", self.serve())
        own("create pair", "post write 0 count=3", "poll qp 0 count=3")
        self.assertEqual(self.attach(own.process)("set faults loss=0.5")["loss"], 0.5)
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client:
            client.connect(str(self.folder / "dpdk/rte/dpdk_telemetry.v2"))
            server = json.loads(client.recv(1024))["pid"]
        self.assertEqual(self.attach(server)("show port xstats")["rx_write_requests"], 3)
        self.assertIn("attach to the program", self.refusal(server, "show qp"))

    def test_the_manual_is_true(self) -> None:
        own = self.shell()
        own("create pair", "post send 0")
        eventually(lambda: "RNR" in own.findings(0), "no RNR")
        for block in transcripts_of(ROOT / "docs/attach.md", least=2):
            check_transcript(self, block, "--attach", str(own.process.pid))


class Metrics(AttachTest):
    def test_connections_and_workers_have_theirs(self) -> None:
        server = self.shell("--set", "device.addresses=192.0.2.1")
        server("listen 7471")
        client = self.shell("--set", "device.addresses=192.0.2.2", "--set", "workers.count=3")
        client("wait link", *["connect 192.0.2.1 7471"] * 3, "post write 0", "poll qp 0 count=1")
        metrics = self.metrics(client.process, answering=3)
        self.assertEqual(metrics("manaq_connections", peer="192.0.2.1", state="RTS"), [3])
        self.assertEqual(metrics("manaq_link_up", device="0"), [1])
        self.assertEqual(len(metrics("manaq_worker_buffer_memory_bytes")), 3)
        self.assertEqual(self.metrics(server.process)("manaq_link_rx_write_requests_total"), [1])

    def test_smc_has_its_own(self) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = str(probe.getsockname()[1])
        program = str(BUILD / "manaq-smc")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        server = self.start([program, "listen", port, "--bind", "127.0.0.1"], **pipes)
        assert server.stderr is not None
        self.assertIn(b"listening", server.stderr.readline())
        self.start([program, "connect", "127.0.0.1", port], **pipes)
        eventually(lambda: self.metrics(server)("manaq_smc_connections") == [1], "no stream")
        metrics = self.metrics(server, answering=1)
        self.assertEqual(metrics("manaq_smc_first_contacts_total", worker="0"), [1])

    def test_text_stays_text_however_long(self) -> None:
        text = '"} 1\nx\\n \\ é😀 %41,=\r\t\x01' * 900 + "."
        process = self.ready(self.subject("text", text.encode() + b"\xff"))
        metrics = self.metrics(process)
        kept = text + "\ufffd"
        self.assertEqual(metrics("subject_requests_total", key=kept), [float(2**64)])
        self.assertEqual(metrics("subject_wait_seconds_bucket"), [1, 3, 6])
        self.assertEqual(len(metrics("manaq_link_tx_packets_total")), 3)
        shell = self.attach(process)
        series = shell("show metrics")["metrics"][-2]
        self.assertEqual((series["labels"], series["value"]), ({"key": kept}, 2**64 - 1))
        shell("set device 2", "set faults loss=1")
        self.assertEqual(shell("set device 1", "show faults")["loss"], 0)

    def test_dpdks_client_sees_the_same(self) -> None:
        own = self.shell()
        own("create pair", "post write 0 count=3", "poll qp 0 count=3")
        output = subprocess.check_output(
            ["dpdk-telemetry.py"],
            input="/manaq/queue_pairs\n/manaq/metrics\n/manaq/more\n/manaq/more\n",
            env=self.environment,
            text=True,
        )
        qps, *pages = (json.loads(line).popitem()[1] for line in output.splitlines())
        self.assertEqual((qps["256"]["state"], qps["256"]["dest_qpn"]), ("RTS", 260))
        self.assertNotIn("more", pages[-1])
        seen = [one for page in pages for key, one in page.items() if key != "more"]
        counters = [(one["name"], one["value"]) for one in seen if one["type"] == "counter"]
        printed = self.metrics(own.process).samples
        self.assertIn(("manaq_driver_sends_total", 3), counters)
        self.assertEqual(counters, [(one[2], one[4]) for one in printed if one[0] == "counter"])


class Finding(AttachTest):
    def test_each_of_many_processes_is_found_though_others_are_dead_or_stopped(self) -> None:
        dead, stopped = (self.ready(self.subject("qps", "1")) for _ in range(2))
        dead.kill()
        dead.wait()
        stopped.send_signal(signal.SIGSTOP)
        processes = [self.subject("qps", str(count)) for count in range(MANY)]
        for count, process in enumerate(processes):
            self.assertEqual(len(self.attach(self.ready(process))("show qp")["qps"]), count)
        self.assertEqual(len(list(self.folder.glob("dpdk/*/*"))), MANY + 1)
        self.assertIn("kill -CONT", self.refusal(stopped.pid))
        stopped.send_signal(signal.SIGCONT)
        self.assertEqual(self.attach(stopped)("show process")["pid"], stopped.pid)
        for process in (*processes, stopped):
            self.end(process)
        self.assertEqual([path.name for path in self.folder.glob("dpdk/**/*")], ["rte"])

    def test_it_needs_neither_the_file_nor_manaqs_eal_arguments(self) -> None:
        self.environment["MANAQ_EAL_ARGS"] = "--no-huge -m 64 --no-pci --no-shconf --file-prefix=x"
        process = self.ready(self.subject("qps", "1"))
        (self.folder / "dpdk/x/dpdk_telemetry.v2").unlink()
        self.assertEqual(len(self.attach(process)("show qp")["qps"]), 1)

    def test_shells_that_stall_or_die_harm_nothing(self) -> None:
        process = self.ready(self.subject("qps", "300", stderr=subprocess.DEVNULL))
        idle = [self.attach(process) for _ in range(MANY)]
        for shell in idle:
            shell("show port")
        for stays in (False, True) * 4:
            client = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            client.connect(str(self.folder / "dpdk/rte/dpdk_telemetry.v2"))
            client.recv(1024)
            for _ in range(30):  # more replies than its socket holds
                client.send(b"/manaq/regions" if not stays else b"/manaq/metrics")
            if not stays:
                client.close()
        self.assertEqual(len(idle[0]("show qp")["qps"]), 300)
        self.end(process)

    def test_other_users_are_kept_out(self) -> None:
        self.ready(self.subject("qps", "1", umask=0))
        mode = (self.folder / "dpdk/rte/dpdk_telemetry.v2").stat().st_mode
        self.assertEqual(stat.S_IMODE(mode), 0o600)
        try:
            other = self.start(["sleep", "600"], user=NOBODY)
        except OSError:  # only root can start one of another user
            return
        self.assertIn(f"belongs to user {NOBODY}", self.refusal(other.pid))

    def test_each_mistake_is_named(self) -> None:
        self.environment["MANAQ_EAL_TELEMETRY"] = "off"
        process = self.ready(self.subject("qps", "1"))
        self.assertIn("offers no telemetry", self.refusal(process.pid))
        self.end(process)
        self.assertIn("no such process", self.refusal(process.pid))
        for words in (["--metrics"], ["--attach", "x"], ["--attach", "0"], ["--attach=9", "-a"]):
            self.assertEqual(self.run_cli(b"", *words)[0], 2)


if __name__ == "__main__":
    main()
