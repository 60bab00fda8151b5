"""Attaches manaq-cli to the tests' own processes."""

import json
import subprocess
from typing import Any

from shells import BUILD, CLI, PATIENCE_S, Shell, ShellTest, read_some

# Debian's module is for Debian's Python.
PARSER = """
import json, sys
from prometheus_client.parser import text_string_to_metric_families as parse
families = parse(sys.stdin.buffer.read().decode())
print(json.dumps([[family.type, family.documentation, sample.name, sample.labels, sample.value]
                  for family in families for sample in family.samples]))
"""
Process = subprocess.Popen[bytes]


class Metrics:
    """What Prometheus' own parser makes of `--metrics`."""

    def __init__(self, done: "subprocess.CompletedProcess[bytes]") -> None:
        self.notices = done.stderr.decode()
        parsed = subprocess.check_output(["/usr/bin/python3", "-c", PARSER], input=done.stdout)
        self.samples: list[Any] = json.loads(parsed)

    def __call__(self, name: str, **labels: str) -> list[float]:
        return [
            value
            for _, _, found, own, value in self.samples
            if found == name and labels.items() <= own.items()
        ]


class AttachTest(ShellTest):
    def attach(self, process: Process | int) -> Shell:
        return self.shell("--attach", str(process if isinstance(process, int) else process.pid))

    def refusal(self, pid: int, command: str = "") -> str:
        status, output = self.run_cli(command.encode(), "--attach", str(pid))
        self.assertEqual(status, 1, output)
        return output

    def subject(self, *words: str | bytes, **options: Any) -> Process:  # noqa: ANN401
        command: Any = [str(BUILD / "tests/cli/attach_subject"), *words]
        return self.start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)

    def ready(self, process: Process) -> Process:
        assert process.stdout is not None
        self.assertIn(b"ready", read_some(process.stdout.fileno()))
        return process

    def end(self, process: Process) -> None:
        assert process.stdin is not None
        process.stdin.close()
        self.assertEqual(process.wait(PATIENCE_S), 0)

    def metrics(self, process: Process, answering: int = 0) -> Metrics:
        """On a loaded machine a worker can be late, so it asks until so many have answered."""
        for _ in range(2 * PATIENCE_S):
            command = [CLI, "--attach", str(process.pid), "--metrics"]
            metrics = Metrics(
                subprocess.run(command, capture_output=True, timeout=PATIENCE_S, check=True)
            )
            for kind, text, name, _, _ in metrics.samples:
                self.assertTrue(kind in {"counter", "gauge", "histogram"} and text, name)
            if sum(metrics("manaq_worker_answered")) >= answering:
                return metrics
        self.fail("its workers do not answer")
