"""manaq-cli's traffic between two shells, beside manaq-perf's between two processes."""

import json
import os
import subprocess
from collections.abc import Iterator
from functools import partial

from probes import TIME_LIMIT_S, Build, FailedError, on_cpus, two_cpus
from tables import Rival, Target, compare

SECONDS = 0.7
RECEIVER = "listen 7471\nset fwd rxonly\nstart\nwait closed\n"
# The first run warms up, as manaq-perf does. Statistics come ten times a second.
SENDER = f"""wait link
connect 192.0.2.1 7471
set fwd txonly
set stats-period 0.1
start
sleep 0.1
stop
start
sleep {SECONDS}
stop
"""


def txonly_mmsg_s(build: Build) -> float:
    cpus = two_cpus()

    def shell(end: int) -> list[str]:
        settings = (
            f"eal.cpu={cpus[end]}",
            f"device.addresses=192.0.2.{end + 1}",
            f"port.socket=manaq-bench-{os.getpid()}",
        )
        options = [word for setting in settings for word in ("--set", setting)]
        return on_cpus(cpus, build.path("manaq-cli"), "--json", *options)

    quiet = subprocess.DEVNULL
    with subprocess.Popen(shell(0), stdin=subprocess.PIPE, stdout=quiet, stderr=quiet) as receiver:
        try:
            if receiver.stdin is not None:
                receiver.stdin.write(RECEIVER.encode())
                receiver.stdin.close()
            sender = subprocess.run(
                shell(1),
                input=SENDER,
                capture_output=True,
                text=True,
                timeout=TIME_LIMIT_S,
                check=False,
            )
        finally:
            receiver.terminate()
    if sender.returncode != 0:
        raise FailedError(f"manaq-cli exited with {sender.returncode}:\n{sender.stderr}")
    return float(json.loads(sender.stdout.splitlines()[-1])["tx_messages_s"]) / 1e6


def table(build: Build, rounds: int) -> Iterator[str]:
    perf = partial(build.perf, f"send-bw -s 64 -D {SECONDS}", "mmsg_s")
    rivals = [Rival("manaq-perf send-bw", perf, Target(0.9))]
    title = "manaq-cli txonly with statistics, 64 B, Mmsg/s"
    return compare(title, partial(txonly_mmsg_s, build), rivals, rounds)
