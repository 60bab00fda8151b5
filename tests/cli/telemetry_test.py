import json
import shutil
import subprocess
from typing import Any

from shells import PATIENCE_S, ShellTest, main


class Telemetry(ShellTest):
    def ask(self, *commands: str, instance: int = 0) -> list[Any]:
        client = shutil.which("dpdk-telemetry.py")
        if client is None:
            self.skipTest("dpdk-telemetry.py is not installed")
        output = subprocess.run(
            [client, "-i", str(instance)],
            input="\n".join(commands),
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
            check=True,
        ).stdout
        return [json.loads(line).popitem()[1] for line in output.splitlines()]

    def test_it_has_the_shells_counters(self) -> None:
        shell = self.shell("--set", "faults.loss=0.01")
        shell("start")
        shell.until_moved(2000)
        devices, (number, _), running = self.ask("/manaq/devices", "/manaq/qps", "/manaq/counters")
        self.assertEqual(devices, {"0": "soft"})
        self.assertGreaterEqual(running["sends"], 2000)

        shell("stop", "modify qp 0 state=err", "modify qp 1 state=err", "sleep 20ms")
        counters, of_qp = self.ask("/manaq/counters,0", f"/manaq/qp,{number}")
        self.assertEqual(counters, shell("show port xstats all"))
        self.assertEqual(of_qp["sends"], counters["sends"])
        self.assertGreater(of_qp["retransmits"], 0)
        shell("destroy qp all")
        self.assertEqual(self.ask("/manaq/counters")[0]["sends"], counters["sends"])

    def test_a_bad_question_gets_null(self) -> None:
        shell = self.shell()
        number = shell("create qp", "create qp")["qpn"]
        bad = ("/manaq/qp", "/manaq/qp,7", "/manaq/qp,x", "/manaq/counters,1", "/manaq/qps,0,0,0")
        self.assertEqual(self.ask(*bad, f"/manaq/qps,{number}"), [None] * len(bad) + [[number]])

    def test_a_served_adapter_and_its_client_each_answer(self) -> None:
        shell = self.shell("--device", self.serve())
        shell("create pair", "post write 0 count=3", "poll qp 0 count=3")
        for instance in (0, 1):
            self.assertEqual(
                self.ask("/manaq/counters", instance=instance)[0]["rx_write_requests"], 3
            )


if __name__ == "__main__":
    main()
