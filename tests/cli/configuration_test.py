import tomllib
from typing import Any

from shells import ROOT, ShellTest, main


class Configuration(ShellTest):
    def setUp(self) -> None:
        super().setUp()
        del self.environment["MANAQ_PORT_SOCKET"]

    def printed(self, *arguments: str, **variables: str) -> dict[str, Any]:
        status, output = self.run_cli(b"", *arguments, "--print-config", variables=variables)
        self.assertEqual(status, 0, output)
        return tomllib.loads(output)

    def test_the_default_file_is_the_defaults(self) -> None:
        self.assertEqual(self.printed(), tomllib.loads((ROOT / "config/default.toml").read_text()))

    def test_every_file_takes_effect_however_it_is_saved(self) -> None:
        files = sorted((ROOT / "config").glob("*.toml"))
        self.assertGreaterEqual(len(files), 5)
        for path in files:
            with self.subTest(path.name):
                printed = self.printed("--config", str(path))
                for table, settings in tomllib.loads(path.read_text()).items():
                    self.assertLessEqual(settings.items(), printed[table].items())
                copy = self.folder / "copy.toml"
                copy.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
                self.assertEqual(self.printed("--config", str(copy)), printed)

    def test_variables_of_format_1_get_the_local_link(self) -> None:
        released = self.printed(MANAQ_PORT_KIND="memif", MANAQ_PORT_ROLE="client")
        self.assertEqual(released, self.printed())

    def test_set_overrides_the_environment_which_overrides_the_file(self) -> None:
        (self.folder / "site.toml").write_text("[port]\nvlan = 1\nring = 64\nsocket = 'file'\n")
        arguments = ("--set", "port.vlan=3", "--config", "site.toml")
        port = self.printed(*arguments, MANAQ_PORT_VLAN="2", MANAQ_PORT_RING="128")["port"]
        self.assertEqual((port["vlan"], port["ring"], port["socket"]), (3, 128, "file"))

    def test_the_environment_reaches_every_table(self) -> None:
        printed = self.printed(
            MANAQ_WORKERS_BUFFER_MEMORY="64k",
            MANAQ_DEVICE_NAME="VFIO:7870:00:0A.0",
            MANAQ_NEIGHBOURS="192.0.2.2=02:00:00:00:00:02, ::3=02:00:00:00:00:03",
            MANAQ_ROUTES="::/0=on-link",
            MANAQ_FAULTS_LOSS="",
            MANAQ_SOMETHING_ELSE="1",
        )
        self.assertEqual(printed["workers"]["buffer_memory"], "64KiB")
        self.assertEqual(printed["device"]["name"], "vfio:7870:00:0a.0")
        self.assertEqual(list(printed["neighbours"]), ["::3", "192.0.2.2"])
        self.assertEqual(printed["routes"], {"::/0": "on-link"})

    def test_a_bad_variable_is_named_with_the_nearest_choice(self) -> None:
        for name, value, remedy in (
            ("MANAQ_FAULTS_LOS", "0", "MANAQ_FAULTS_LOSS"),
            ("MANAQ_PORT_KIND", "shn", '"shm"'),
            ("MANAQ_DEVICE_NAME", "sotf", '"soft"'),
            ("MANAQ_ROUTES", "::/0", "commas"),
        ):
            status, output = self.run_cli(b"", variables={name: value})
            self.assertEqual(status, 2)
            self.assertIn(f"cannot use {name} of the environment", output)
            self.assertIn(remedy, output)

    def test_what_it_prints_loads_again(self) -> None:
        text = 'a "quoted"\\\n\t\x7f é \'path'
        settings = (
            f"adapter.pcap={text}",
            f"faults.seed={2**64 - 1}",
            "faults.loss=1e-9",
            "routes.::/0=::1",
            "routes.::/0=::2",
            "eal.telemetry=OFF",
        )
        arguments = [word for setting in settings for word in ("--set", setting)]
        _, output = self.run_cli(b"", *arguments, "--print-config")
        self.assertEqual(tomllib.loads(output)["adapter"]["pcap"], text)
        self.assertEqual(tomllib.loads(output)["routes"], {"::/0": "::2"})
        (self.folder / "again.toml").write_text(output, encoding="utf-8")
        self.assertEqual(self.run_cli(b"", "--config", "again.toml", "--print-config"), (0, output))


if __name__ == "__main__":
    main()
