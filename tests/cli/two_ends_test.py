import shutil
import socket
import subprocess

from shells import ROOT, RefusedError, Shell, ShellTest, eventually, main, read_some

AF_XDP = 44
SECOND_ADDRESSES = "device.addresses=192.0.2.2,2001:db8::2"


def config(name: str) -> tuple[str, str]:
    return "--config", str(ROOT / "config" / f"{name}.toml")


class TwoEnds(ShellTest):
    def converse(self, server: Shell, client: Shell) -> None:
        """The server is 192.0.2.1."""
        server.send("wait link")
        client("wait link")
        server.reply()
        server("listen 7471")
        self.assertEqual(len(client("ping 192.0.2.1 timeout=5")["round_trips_ns"]), 1)
        self.assertIn(
            {"address": "192.0.2.1", "mac": server("show port")["mac"], "state": "learnt"},
            client("show neighbours")["neighbours"],
        )

        client("connect 2001:db8::1 7471", "post write 0 text=hello", "poll qp 0 count=1")
        self.assertEqual(server("wait connected", "dump mr 0 size=5")["hex"], b"hello".hex())
        client("destroy qp 0")

        server("wait closed", "set fwd rxonly", "start")
        client("connect 192.0.2.1 7471", "set txpkts 10k", "start")
        server.until_moved(300)
        client("stop")
        client("post send 0 size=10k", "poll qp 0 count=1")  # all before it has then arrived too
        sent = client("show qp 0")["counters"]["sends"]
        server.until_moved(sent)
        self.assertEqual(server("stop")["rx_bytes"], sent * 10240)
        self.assertEqual(client.quit(), 0)
        server("wait closed 2")
        self.assertEqual(server.quit(), 0)


class LocalLink(TwoEnds):
    def ends(self) -> tuple[Shell, Shell]:
        server = self.shell()
        server("show device")  # It has taken the first address.
        return server, self.shell()

    def test_the_two_files_make_a_link(self) -> None:
        self.converse(*self.ends())

    def test_echo_returns_the_bytes(self) -> None:
        server, client = self.ends()
        server("listen 1", "listen 1 type=ud", "set fwd echo", "start")
        client("wait link")
        for qp, kind, header in ((0, "rc", 0), (1, "ud", 40)):
            client(f"connect 192.0.2.1 1 type={kind}", f"post recv {qp} offset=1k")
            server(f"wait connected {qp + 1}")
            client(f"post send {qp} text={kind}!", f"poll qp {qp} count=2")
            echoed = client(f"dump mr {qp} offset={1024 + header} size=3")["hex"]
            self.assertEqual(bytes.fromhex(echoed).decode(), f"{kind}!")

    def test_both_ends_must_agree_on_out_of_order(self) -> None:
        server, client = self.ends()
        server("listen 1 ooo=preferred", "listen 2")
        client("wait link", "connect 192.0.2.1 1 ooo=required", "connect 192.0.2.1 2 ooo=preferred")
        self.assertEqual([client(f"show qp {qp}")["ooo"] for qp in (0, 1)], [True, False])
        self.assertRaisesRegex(RefusedError, "no listener", client, "connect 192.0.2.1 3")

    def test_a_listener_lets_go_of_peers_that_have_left(self) -> None:
        server, client = self.ends()
        server("listen 1", "set fwd rxonly", "start")
        client("wait link")
        for count in range(1, 19):
            client("connect 192.0.2.1 1", "post send 0", "poll qp 0 count=1", "destroy qp 0")
            server(f"wait closed {count}")
        self.assertEqual(len(server("show qp")["qps"]), 16)
        self.assertEqual(server("destroy qp all", "stop")["rx_messages"], 18)

    def test_a_peer_that_dies_is_explained(self) -> None:
        server, client = self.ends()
        server("listen 1", "set fwd rxonly", "start")
        client("wait link", "connect 192.0.2.1 1 timeout=12 retry-cnt=1", "start")
        server.process.kill()
        client("wait closed")
        self.assertIn("192.0.2.1:1 has ended", client.findings(0))


class Served(ShellTest):
    def test_a_listener_outlasts_a_loss_of_the_device(self) -> None:
        control = self.folder / "control"
        shell = self.shell("--device", self.serve("--control", str(control)))
        shell("listen 7471", "connect 192.0.2.1 7471", "wait connected 2")
        for connected, actions in enumerate(("reset", "suspend\nresume", "remove\nadd"), 2):
            control.write_text(f"{actions}\n")
            shell(f"wait closed {2 * connected - 2}")
            eventually(lambda: shell("show port")["listening"], "it does not listen again")
            shell("destroy qp all", "connect 192.0.2.1 7471", f"wait connected {2 * connected}")

    def test_insight_works_over_vfio_user(self) -> None:
        device = self.serve("--set", f"adapter.capture_folder={self.folder}")
        shell = self.shell("--device", device)
        shell("create pair", "capture start wire.pcapng", "post send 0")
        eventually(lambda: "to post a receive" in shell.findings(0), "no RNR is seen")
        self.assertGreater(shell("show qp 1")["counters"]["responder_rnr_naks"], 0)
        shell("capture stop", "set faults loss=1")
        self.assertGreater((self.folder / "wire.pcapng").stat().st_size, 200)
        with self.assertRaisesRegex(RefusedError, "keeps its machine's files"):
            shell(f"capture start {self.folder}/elsewhere")
        shell.process.wait()
        self.assertFalse((self.folder / "elsewhere").exists())

        shell = self.shell("--device", device)  # it does not inherit the loss
        done = shell("create pair", "post write 0", "poll qp 0 count=1")["completions"]
        self.assertEqual(done[0]["status"], "success")

    def test_it_captures_nowhere_unless_told(self) -> None:
        shell = self.shell("--device", self.serve())
        self.assertRaisesRegex(RefusedError, "adapter.capture_folder", shell, "capture start x")


class Veth(TwoEnds):
    def namespace(self) -> str:
        """The PID of a process that holds a new one. It ends with the test."""
        command = ["unshare", "--net", "sh", "-c", "echo made; exec cat"]
        holder = self.start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert holder.stdout is not None
        if not read_some(holder.stdout.fileno()):
            self.skipTest("a network namespace needs CAP_SYS_ADMIN")
        return str(holder.pid)

    def converse_over(self, name: str, mtu: int) -> None:
        if not all(map(shutil.which, ("ip", "unshare", "nsenter"))):
            self.skipTest("it needs ip, unshare and nsenter")
        holders = self.namespace(), self.namespace()
        first, second = (["nsenter", "--net", "--target", holder] for holder in holders)
        end = f"manaq0 mtu {mtu} numrxqueues 1 numtxqueues 1"
        cable = f"ip link add {end} type veth peer name {end} netns {holders[1]}"
        if subprocess.run([*first, *cable.split()], check=False).returncode != 0:
            self.skipTest("the kernel has no veth")
        for within in (first, second):
            subprocess.run([*within, "ip", "link", "set", "manaq0", "up"], check=True)
        self.converse(
            self.shell(*config(name), within=first),
            self.shell(*config(name), "--set", SECOND_ADDRESSES, within=second),
        )

    def test_af_packet(self) -> None:
        self.converse_over("af_packet", 4200)

    def test_af_xdp(self) -> None:
        try:
            socket.socket(AF_XDP, socket.SOCK_RAW).close()
        except OSError as error:
            self.skipTest(f"there is no XDP socket: {error}")
        self.converse_over("af_xdp", 1500)


if __name__ == "__main__":
    main()
