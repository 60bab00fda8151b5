"""Prints the ninja targets that a meson build folder marks `build_by_default`, one a line."""

import json
import sys
from pathlib import Path


def main(folder: Path) -> None:
    for target in json.loads((folder / "meson-info/intro-targets.json").read_text()):
        if target["build_by_default"]:
            for output in target["filename"]:
                print(Path(output).relative_to(folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
