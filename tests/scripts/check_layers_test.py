import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/check_layers.py"


def findings(source: str, text: str, header: str, header_text: str = "") -> str:
    with tempfile.TemporaryDirectory() as root:
        for path, content in ((header, header_text), (source, text)):
            Path(root, path).parent.mkdir(parents=True, exist_ok=True)
            Path(root, path).write_text(content)
        done = subprocess.run(
            [sys.executable, SCRIPT, source], cwd=root, capture_output=True, text=True
        )
    assert (done.returncode == 0) == (done.stdout == ""), done
    return done.stdout


def including(source: str, header: str) -> str:
    return findings(source, f'#include <vector>\n#include "{header.partition("/")[2]}"\n', header)


class Layers(unittest.TestCase):
    def test_allows_what_lies_below(self) -> None:
        for source, header in (
            ("src/driver/gdma/a.cpp", "src/driver/queues/a.hpp"),
            ("src/softnic/transport/rc/a.cpp", "src/wire/a.hpp"),
            ("src/api/a.cpp", "src/softnic/embedded/a.hpp"),
            ("src/nvmf/target/a.cpp", "include/manaq/worker.hpp"),
            ("apps/perf/a.cpp", "apps/common/a.hpp"),
        ):
            self.assertEqual(including(source, header), "")

    def test_refuses_what_lies_above_or_beside(self) -> None:
        for source, header in (
            ("src/driver/objects/a.cpp", "src/driver/gdma/a.hpp"),
            ("src/driver/gdma/a.cpp", "src/softnic/a.hpp"),
            ("src/softnic/transport/a.cpp", "src/softnic/engine/a.hpp"),
            ("src/softnic/link/a.cpp", "src/softnic/link/shm/a.hpp"),
            ("src/cm/a.cpp", "src/softnic/a.hpp"),
            ("src/driver/objects/a.cpp", "include/manaq/device.hpp"),
            ("include/manaq/device.hpp", "include/manaq/worker.hpp"),
            ("include/manaq/device.hpp", "src/base/a.hpp"),
            ("src/verbs/a.cpp", "src/cm/a.hpp"),
            ("apps/nvmf/a.cpp", "apps/perf/a.hpp"),
            ("apps/perf/a.cpp", "src/base/a.hpp"),
        ):
            self.assertIn(f"{source}:2: ", including(source, header))

    def test_refuses_a_folder_or_a_public_header_that_it_does_not_know(self) -> None:
        for source in ("src/new/a.cpp", "include/manaq/new.hpp"):
            self.assertIn("no layer", including(source, "src/base/a.hpp"))

    def test_a_public_class_is_defined_in_the_layer_of_its_header(self) -> None:
        def defining(source: str, scope: str) -> str:
            text = f"namespace {scope} {{\n\nbool Device::link_up() const {{ return true; }}\n"
            declaration = "namespace manaq {\n\nclass Device {\n};\n"
            return findings(source, text, "include/manaq/device.hpp", declaration)

        self.assertEqual(defining("src/api/a.cpp", "manaq"), "")
        self.assertEqual(defining("src/cm/a.cpp", "manaq::cm"), "")
        self.assertIn("manaq::Device belongs to api", defining("src/cm/a.cpp", "manaq"))


if __name__ == "__main__":
    unittest.main()
