"""Runs clang-tidy on the files given, or with none on every unit of a meson build folder."""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NOISE = re.compile(r"^\d+ warnings? (and \d+ errors? )?generated\.\n", re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    """What the compiler is given: a file that includes the sources of one target."""

    file: Path
    sources: tuple[Path, ...]
    flags: tuple[str, ...]


def units_in(build: Path) -> list[Unit]:
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = (build / entry["file"]).resolve()
        included = re.findall(r"^#include ?<(.*\.cpp)>", file.read_text(), re.MULTILINE)
        words = shlex.split(entry["command"])
        first_flag = next(i for i, word in enumerate(words) if word.startswith("-"))
        sources = tuple(Path(name).resolve() for name in included) or (file,)
        units.append(Unit(file, sources, tuple(words[first_flag : words.index("-MD")])))
    return sorted(units, key=lambda unit: -sum(source.stat().st_size for source in unit.sources))


def unit_for(file: Path, units: list[Unit]) -> Unit:
    """A source's unit. A header with no source stands alone, with its neighbour's flags."""
    for unit in units:
        if file in unit.sources or file.with_suffix(".cpp") in unit.sources:
            return unit

    def nearness(unit: Unit) -> int:
        return max(len(Path(os.path.commonpath([file, other])).parts) for other in unit.sources)

    return Unit(file, (file,), (*max(units, key=nearness).flags, "-xc++"))


def findings(unit: Unit, build: Path) -> str:
    folder = next(f for f in unit.sources[0].parents if (f / ".clang-tidy").is_file())
    command = ["clang-tidy-19", "--quiet", f"--config-file={folder}/.clang-tidy", str(unit.file)]
    flags = [*unit.flags, "-Wno-pragma-once-outside-header"]
    done = subprocess.run(
        [*command, "--", *flags], cwd=build, capture_output=True, text=True, check=False
    )
    if done.returncode == 0:
        return ""
    return NOISE.sub("", done.stdout + done.stderr) or f"clang-tidy failed on {unit.file}\n"


def main(build: Path, files: list[Path]) -> int:
    units = units_in(build)
    failed = False
    if files:
        units = list(dict.fromkeys(unit_for(file, units) for file in files))
    else:
        built = {source for unit in units for source in unit.sources}
        for folder in ("src", "apps", "examples", "tests"):
            for source in sorted(set((ROOT / folder).rglob("*.cpp")) - built):
                print(f"{source.relative_to(ROOT)}: no target builds it")
                failed = True
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for text in pool.map(lambda unit: findings(unit, build), units):
            print(text, end="", flush=True)
            failed = failed or bool(text)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), [Path(name).resolve() for name in sys.argv[2:]]))
