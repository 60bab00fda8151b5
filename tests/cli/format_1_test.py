"""format-1/ has the files of release 0.1.0 and of its manual. They must work unchanged."""

import json
import shutil
import subprocess
import tomllib

from shells import BUILD, PATIENCE_S, ROOT, ShellTest, main, read_some

RELEASED = ROOT / "tests/cli/format-1"
NVMF = str(BUILD / "manaq-nvmf")


class Format1(ShellTest):
    def test_configuration_files_keep_their_settings(self) -> None:
        del self.environment["MANAQ_PORT_SOCKET"]
        files = sorted(RELEASED.glob("config/*.toml"))
        self.assertEqual(len(files), 7)
        for path in files:
            with self.subTest(path.name):
                stored = tomllib.loads(path.read_text())
                if stored.get("port", {}).pop("role", None):
                    stored["port"]["kind"] = "shm"
                status, output = self.run_cli(b"", "--config", str(path), "--print-config")
                self.assertEqual(status, 0, output)
                for table, settings in stored.items():
                    self.assertLessEqual(settings.items(), tomllib.loads(output)[table].items())

    def test_scripts_run_to_their_end(self) -> None:
        for name, expected in {
            "traffic": "Accumulated forward statistics",
            "by-hand": "|hello, world....|",
            "stuck": "the message is longer than the receive buffer",
            "dumps": "type=acknowledged",
            "faults": "The capture has ended",
        }.items():
            with self.subTest(name):
                status, output = self.run_cli(b"", "--script", f"{RELEASED}/scripts/{name}.txt")
                self.assertEqual(status, 0, output)
                self.assertIn(expected, output)

    def test_the_two_memif_ends_carry_traffic(self) -> None:
        server = self.shell("--config", f"{RELEASED}/config/memif-0.toml")
        *before, last = (RELEASED / "scripts/server.txt").read_text().splitlines()
        server(*before)
        script = (RELEASED / "scripts/client.txt").read_bytes()
        status, output = self.run_cli(script, "--config", f"{RELEASED}/config/memif-1.toml")
        self.assertEqual(status, 0, output)
        self.assertGreater(server(last, "stop")["rx_messages"], 0)

    def test_the_exports_file_serves_its_host_alone(self) -> None:
        exports = shutil.copy(RELEASED / "exports.toml", self.folder)
        target = self.start([NVMF, "target", "--exports", str(exports)], stderr=subprocess.PIPE)
        assert target.stderr is not None
        self.assertIn(b"listening", read_some(target.stderr.fileno()))

        def ask(command: str, host: str) -> bytes:
            nqn = f"nqn.2026-01.com.example:{host}"
            words = [NVMF, command, "--connect", "192.0.2.1", "--host-nqn", nqn, "--json"]
            return subprocess.check_output(words, env=self.environment, timeout=PATIENCE_S)

        namespaces = json.loads(ask("identify", "web"))["namespaces"]
        self.assertEqual(
            [(space["id"], space["bytes"], space["block_bytes"]) for space in namespaces],
            [(1, 100 << 30, 512), (2, 1 << 30, 4096)],
        )
        self.assertEqual(ask("discover", "stranger"), b"")


if __name__ == "__main__":
    main()
