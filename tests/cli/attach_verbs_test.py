"""Attaches to Debian's programs under manaq-run."""

import socket
import subprocess
from pathlib import Path

from attachments import AttachTest
from shells import BUILD, eventually, main

RUN = str(BUILD / "manaq-run")
# The parent opens the device, and then two children open it anew.
FORKER = """
import os, sys
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.qp import QP, QPCap, QPInitAttr

def make(count):
    context = Context(name="manaq0")
    cq, pd = CQ(context, 8), PD(context)
    return [QP(pd, QPInitAttr(scq=cq, rcq=cq, cap=QPCap())) for _ in range(count)]

kept = make(1)
for count in (2, 3):
    if os.fork() == 0:
        own = make(count)
        os.write(1, b"%d %d\\n" % (os.getpid(), count))
        sys.stdin.read()
        os._exit(0)
os.write(1, b"%d 1\\n" % os.getpid())
sys.stdin.read()
os.wait(), os.wait()
"""


class Verbs(AttachTest):
    def test_a_program_that_spins_and_one_that_sleeps(self) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        command = [RUN, "ibv_rc_pingpong", "-g", "0", "-n", "2000000000", "-p", str(port)]
        server = self.start([*command, "-e"], stdout=subprocess.DEVNULL)
        tables = [Path("/proc/net/tcp"), Path("/proc/net/tcp6")]
        eventually(
            lambda: any(f":{port:04X} " in one.read_text() for one in tables if one.exists()),
            "it does not listen",
        )
        client = self.start([*command, "127.0.0.1"], stdout=subprocess.DEVNULL)
        sleeper = self.attach(server)
        eventually(lambda: sleeper("show port stats")["requests"] > 100, "no traffic")
        spinner = self.attach(client)
        (one,), (other,) = sleeper("show qp")["qps"], spinner("show qp")["qps"]
        self.assertEqual((one["dest_qpn"], other["dest_qpn"]), (other["qpn"], one["qpn"]))
        self.assertEqual((one["thread"], other["thread"]), (server.pid, client.pid))
        self.assertEqual((one["state"], one["worker"]), ("RTS", None))
        self.assertEqual(spinner(f"dump qp {other['qpn']} rq")["entries"][0]["sge0_length"], 4096)
        spinner("set faults loss=5%", "capture start wire.pcapng")
        eventually(lambda: spinner("show port stats")["retransmits"] > 0, "nothing is lost")
        spinner("capture stop")
        self.assertGreater((self.folder / "wire.pcapng").stat().st_size, 1024)
        self.assertEqual(self.metrics(server)("manaq_connections", peer=one["peer"]), [1])
        self.assertEqual((server.poll(), client.poll()), (None, None))

    def test_children_that_were_forked_after_the_first_open(self) -> None:
        command = [RUN, "/usr/bin/python3", "-c", FORKER]
        parent = self.start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert parent.stdout is not None
        for _ in range(3):
            pid, count = map(int, parent.stdout.readline().split())
            self.assertEqual(len(self.attach(pid)("show qp")["qps"]), count)
            if pid != parent.pid:
                self.assertIn("was forked", self.refusal(pid, "capture start x"))
        self.end(parent)


if __name__ == "__main__":
    main()
