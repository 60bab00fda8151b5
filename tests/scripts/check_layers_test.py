import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/check_layers.py"


def findings(source: str, include: str, header: str) -> str:
    with tempfile.TemporaryDirectory() as root:
        for path, text in ((header, ""), (source, f"#include <vector>\n#include {include}\n")):
            Path(root, path).parent.mkdir(parents=True, exist_ok=True)
            Path(root, path).write_text(text)
        done = subprocess.run(
            [sys.executable, SCRIPT, source], cwd=root, capture_output=True, text=True
        )
    assert (done.returncode == 0) == (done.stdout == ""), done
    return done.stdout


class Layers(unittest.TestCase):
    def test_allows_what_lies_below(self) -> None:
        for source, header in (
            ("src/driver/control/a.cpp", "driver/queues/a.hpp"),
            ("src/softnic/port/a.cpp", "bus/a.hpp"),
            ("src/runtime/open_device.cpp", "softnic/a.hpp"),
        ):
            self.assertEqual(findings(source, f'"{header}"', f"src/{header}"), "")

    def test_names_the_line_that_reaches_too_far(self) -> None:
        for source, header in (
            ("src/driver/a.cpp", "softnic/a.hpp"),
            ("src/driver/queues/a.cpp", "driver/control/a.hpp"),
            ("src/softnic/a.cpp", "bus/vfio/a.hpp"),
            ("src/runtime/a.cpp", "softnic/a.hpp"),
            ("apps/perf/a.cpp", "base/a.hpp"),
            ("include/manaq/a.hpp", "base/a.hpp"),
        ):
            self.assertIn(f"{source}:2: ", findings(source, f'"{header}"', f"src/{header}"))

    def test_sees_through_other_spellings(self) -> None:
        for include in ('"../hw/a.hpp"', "<hw/a.hpp>"):
            self.assertIn("not use src/hw/", findings("src/base/a.cpp", include, "src/hw/a.hpp"))

    def test_a_new_folder_needs_a_layer(self) -> None:
        self.assertIn("in no layer", findings("src/new/a.cpp", '"a.hpp"', "src/new/a.hpp"))


if __name__ == "__main__":
    unittest.main()
