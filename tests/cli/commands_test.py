import json
import signal

from shells import RefusedError, Reply, ShellTest, eventually, main


class Traffic(ShellTest):
    def test_every_mode_moves_what_it_counts(self) -> None:
        for profile in ("full", "azure", "minimal"):
            shell = self.shell("--profile", profile)
            for mode in ("txonly", "rxonly", "echo", "pingpong", "write", "read"):
                with self.subTest(profile=profile, mode=mode):
                    shell("clear port stats all", f"set fwd {mode}", "set txpkts 5000", "start")
                    shell.until_moved(100, "tx_messages" if mode == "write" else "rx_messages")
                    moved = shell("stop")
                    messages = max(moved["tx_messages"], moved["rx_messages"])
                    kind = mode if mode in {"write", "read"} else "send"
                    self.assertEqual(shell("show port xstats all")[f"rx_{kind}_requests"], messages)
                    self.assertEqual(max(moved["tx_bytes"], moved["rx_bytes"]), 5000 * messages)
            self.assertEqual(shell.quit(), 0)

    def test_every_kind_of_qp_carries_traffic(self) -> None:
        shell = self.shell()
        kinds: tuple[tuple[str, Reply], ...] = (
            ("type=ud", {"type": "UD"}),
            ("mmq=required", {"mmq": True, "fixed_wqe": True}),
            ("fixed-wqe=required", {"mmq": False, "fixed_wqe": True}),
            ("ooo=preferred", {"ooo": True}),
            ("inline=64 signal-all mtu=256", {"signal_all": True, "mtu": 256}),
            ("send-wr=1 recv-wr=1 address=2001:db8::1", {"peer": "2001:db8::1"}),
        )
        for options, shown in kinds:
            shell("destroy qp all", f"create pair {options}")
            for mode in ("txonly", "pingpong"):
                with self.subTest(options=options, mode=mode):
                    shell(f"set fwd {mode}", "start")
                    shell.until_moved(100)
                    self.assertLessEqual(shown.items(), shell("show qp 1").items())
                    self.assertNotIn("failure", json.dumps(shell("stop")))

    def test_burst_is_the_requests_of_a_doorbell(self) -> None:
        shell = self.shell("--burst", "7", "--txpkts", "10,20", "--auto-start")
        self.assertEqual([shell.reply()["running"] for _ in range(3)], [False, False, True])
        shell.until_moved(100)
        self.assertEqual(shell("stop", "show port stats all")["requests_per_doorbell"], 7)
        wqe = shell("dump qp 0")["entries"][-1]
        self.assertEqual((wqe["sge0_length"], wqe["sge1_length"]), (10, 20))
        self.assertEqual(shell("clear port stats all", "show port stats all")["requests"], 0)

    def test_each_worker_gets_a_pair(self) -> None:
        shell = self.shell("--set", "workers.count=2")
        self.assertEqual([each["worker"] for each in shell("start")["streams"]], [0, 0, 1, 1])
        eventually(
            lambda: all(each["rx_messages"] for each in shell("show fwd stats")["streams"][1::2]),
            "a worker stands still",
        )
        self.assertEqual(shell.quit(), 0)

    def test_statistics_come_by_themselves(self) -> None:
        shell = self.shell("--stats-period", "0.02")
        shell.reply()
        shell("start")
        first = shell.reply()["tx_packets"]
        eventually(lambda: shell.reply()["tx_packets"] > first, "the statistics stand still")

    def test_ctrl_c_stops_the_traffic_of_a_script_and_then_the_script(self) -> None:
        shell = self.shell()
        shell("start")
        shell.process.send_signal(signal.SIGINT)
        self.assertIn("tx_messages", shell.reply())
        self.assertFalse(shell("show config fwd")["running"])
        shell.process.send_signal(signal.SIGINT)
        self.assertRaisesRegex(RefusedError, "interrupted", shell.reply)
        self.assertEqual(shell.process.wait(), 1)

    def test_auto_start_outlasts_its_input(self) -> None:
        shell = self.shell("--auto-start", "--stats-period", "0.02")
        assert shell.process.stdin is not None
        shell.process.stdin.close()
        eventually(lambda: "tx_pps" in shell.reply(), "no statistics come")
        shell.process.send_signal(signal.SIGINT)
        eventually(lambda: "tx_messages" in shell.reply(), "it does not stop")
        self.assertEqual(shell.process.wait(), 0)

    def test_faults_and_capture_switch_while_it_runs(self) -> None:
        shell = self.shell()
        shell("start", "set faults corrupt=1%")
        eventually(lambda: shell("show port xstats")["drop_icrc"], "no frame is damaged")
        eventually(lambda: shell("show qp 0")["counters"]["retransmits"], "nothing is repeated")
        shell("set faults off", 'capture start "a b.pcapng"')
        capture = self.folder / "a b.pcapng"
        eventually(lambda: capture.stat().st_size > 10_000, "nothing is captured")
        shell("capture stop", "stop", "clear port stats", "start")
        size = capture.stat().st_size
        shell.until_moved(5000)
        self.assertEqual(shell("show port xstats")["drop_icrc"], 0)
        self.assertEqual(capture.stat().st_size, size)
        self.assertEqual(capture.read_bytes()[:4], b"\n\r\r\n")


class Requests(ShellTest):
    def test_data_arrives_by_every_operation(self) -> None:
        shell = self.shell()
        shell("create pair send-sge=3", "start", "stop")  # the traffic's receives must make way

        def bytes_at(mr: int, offset: int, size: int) -> bytes:
            return bytes.fromhex(shell(f"dump mr {mr} offset={offset} size={size}")["hex"])

        shell("post recv 1 count=2 size=8 id=50", 'post send 0 count=2 sges=3 text="Hi # you"')
        received = shell("poll qp 1 count=2")["completions"]
        self.assertEqual([(each["wr_id"], each["bytes"]) for each in received], [(50, 8), (51, 8)])
        self.assertEqual(bytes_at(1, 0, 16), b"Hi # you" * 2)
        shell("post write 0 text=there offset=64 remote-offset=1k", "poll qp 0 count=3")
        shell("post read 0 size=5 offset=128 remote-offset=1k", "poll qp 0 count=1")
        self.assertEqual(bytes_at(0, 128, 5), b"there")
        shell(
            "post fetch-add 0 5 count=2 remote-offset=2k", "post cmp-swap 0 10 7 remote-offset=2k"
        )
        shell("poll qp 0 count=3")
        self.assertEqual(bytes_at(1, 2048, 8), (7).to_bytes(8, "little"))

    def test_a_key_works_until_it_is_invalidated(self) -> None:
        for create, grant in (("window", "bind"), ("fast-mr", "register")):
            shell = self.shell()
            shell("create pair mmq=required", f"create {create}", f"post {grant} 1 2")
            shell("poll qp 1 count=1", "post write 0 remote-mr=2")
            self.assertEqual(shell("poll qp 0 count=1")["completions"][0]["status"], "success")
            shell("post invalidate 1 2", "poll qp 1 count=1", "post write 0 remote-mr=2")
            self.assertIn("remote access", shell("poll qp 0 count=1")["completions"][0]["status"])
            self.assertEqual(shell.quit(), 0)

    def test_modify_walks_the_states(self) -> None:
        shell = self.shell()
        number = shell("create qp")["qpn"]
        steps = ("init", f"rtr peer=192.0.2.1 dest-qpn={number}", "rts timeout=18")
        states = [shell(f"modify qp 0 state={step}")["state"] for step in steps]
        self.assertEqual(states, ["INIT", "RTR", "RTS"])
        shell(
            "post recv 0", f"post send qpn:{number} imm=0x1234", "poll cq 0 count=2", "post recv 0"
        )
        flushed = shell("modify qp 0 state=err", "poll qp 0 count=1")["completions"]
        self.assertIn("Flushed", flushed[0]["status"])
        self.assertEqual(shell("destroy qp 0", "show cq")["cqs"] + shell("show mr")["mrs"], [])


class Scripts(ShellTest):
    def test_a_mistake_is_named_with_its_line_and_ends_the_script(self) -> None:
        for command, remedy in (
            ("strat", "did you mean `start`?"),
            ("show port stast all", "did you mean `show port stats`?"),
            ("set fwd txonli", "did you mean `txonly`?"),
            ("create qp sned-wr=4", "did you mean `send-wr`?"),
            ("set burst", "write `set burst N`"),
            ("set burst 0", "from 1 to 512"),
            ("dump", "go on with one of: qp, cq, mr"),
            ("explain qp 3", "make one with `create qp`"),
            ('load "x', "a quote is not closed"),
        ):
            with self.subTest(command):
                status, output = self.run_cli(f"# first\r\n\r\n{command}\r\nshow pkeys\n".encode())
                self.assertEqual(status, 1)
                self.assertTrue(output.startswith("stdin:3: cannot "), output)
                self.assertIn(remedy, output)
                self.assertNotIn("0xffff", output)

    def test_it_reads_what_other_editors_save(self) -> None:
        clean = b"create pair type=ud send-wr=8 # two\nset txpkts 1KiB\nshow qp 1\n"
        expected = self.run_cli(clean)
        self.assertEqual(expected[0], 0)
        for script in (
            clean.replace(b"\n", b"\r\n"),
            clean.replace(b"\n", b"\r"),
            b"\xef\xbb\xbf" + clean.upper().replace(b"-", b"_"),
            b"\n \n" + clean.replace(b" ", b" \t").replace(b"=", b" ").rstrip(),
        ):
            (self.folder / "script").write_bytes(script)
            self.assertEqual(self.run_cli(b"", "--script", "script"), expected, script)
        self.assertIn("save it as UTF-8", self.run_cli(clean.decode().encode("utf-16"))[1])

    def test_bad_usage_is_status_2(self) -> None:
        for arguments in (("--script", "missing"), ("--burst", "x"), ("--forward-mode", "io")):
            self.assertEqual(self.run_cli(b"", *arguments)[0], 2, arguments)

    def test_a_script_that_loads_itself_ends(self) -> None:
        (self.folder / "loop").write_text("load loop\n")
        status, output = self.run_cli(b"", "--script", "loop")
        self.assertEqual(
            (status, output), (1, "loop:1: cannot load loop: scripts are 8 deep already\n")
        )

    def test_any_bytes_stay_valid_json(self) -> None:
        status, output = self.run_cli(b'sh\xff\\"ow\n', "--json")
        self.assertEqual(status, 1)
        self.assertIn('sh\ufffd"ow', json.loads(output.splitlines()[-1])["error"])

    def test_each_command_has_help(self) -> None:
        shell = self.shell()
        for command in shell("help")["commands"]:
            self.assertIn(command, shell("help " + command["syntax"])["commands"])
            self.assertTrue(command["help"])


if __name__ == "__main__":
    main()
