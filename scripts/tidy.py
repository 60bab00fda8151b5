"""Runs clang-tidy on the files given, or with none on every unit of a meson build folder.

Usage: tidy.py BUILD CACHE [FILE...]. A unit that has passed is not checked again until the tool,
its configuration, the flags or a file that the unit reads has other contents.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOL = "clang-tidy-19"
SECONDS_KEPT = 30 * 24 * 3600
# C has no namespaces or classes, and so has other habits of naming.
NOT_FOR_C = "-readability-identifier-naming"
NOISE = re.compile(r"^\d+ warnings? (and \d+ errors? )?generated\.\n", re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    """What the compiler is given: a file that includes the sources of one target."""

    file: Path
    sources: tuple[Path, ...]
    flags: tuple[str, ...]

    @property
    def is_c(self) -> bool:
        return self.file.suffix == ".c"


def units_in(build: Path) -> list[Unit]:
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = (build / entry["file"]).resolve()
        included = re.findall(r"^#include ?<(.*\.c(?:pp)?)>", file.read_text(), re.MULTILINE)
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

    in_cpp = [unit for unit in units if not unit.is_c]
    return Unit(file, (file,), (*max(in_cpp, key=nearness).flags, "-xc++"))


@functools.cache
def digest_of(file: Path) -> bytes:
    # A unit names its sources by their whole paths.
    return hashlib.sha256(file.read_bytes().replace(bytes(ROOT), b"")).digest()


@functools.cache
def tool_version() -> bytes:
    tool = Path(shutil.which(TOOL) or TOOL).resolve()
    return digest_of(tool) + digest_of(Path(__file__))


def key_of(unit: Unit, flags: list[str], config: Path, build: Path) -> str | None:
    """All that the findings depend on. None if the unit does not even preprocess."""
    compiler = "clang-19" if unit.is_c else "clang++-19"
    command = [compiler, *flags, "-w", "-M", "-MT", "unit", str(unit.file)]
    listing = subprocess.run(command, cwd=build, capture_output=True, text=True, check=False)
    if listing.returncode != 0:
        return None
    names = shlex.split(listing.stdout.replace("\\\n", " "))[1:]
    key = hashlib.sha256(tool_version())
    key.update(repr([flags, names]).replace(str(ROOT), "").encode())
    for file in (ROOT / ".clang-tidy", config, *(build / name for name in names)):
        key.update(digest_of(file))
    return key.hexdigest()


def findings(unit: Unit, build: Path, cache: Path) -> str:
    config = next(c for f in unit.sources[0].parents if (c := f / ".clang-tidy").is_file())
    flags = [*unit.flags, "-Wno-pragma-once-outside-header"]
    key = key_of(unit, flags, config, build)
    if key is None or not (cache / key).exists():
        command = [TOOL, "--quiet", f"--config-file={config}", str(unit.file), "--", *flags]
        if unit.is_c:
            command.insert(1, f"--checks={NOT_FOR_C}")
        done = subprocess.run(command, cwd=build, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            return NOISE.sub("", done.stdout + done.stderr) or f"{TOOL} failed on {unit.file}\n"
    if key is not None:
        (cache / key).touch()
    return ""


def forget_unused(cache: Path) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    for passed in cache.iterdir():
        if time.time() - passed.stat().st_mtime > SECONDS_KEPT:
            passed.unlink(missing_ok=True)


def main(build: Path, cache: Path, files: list[Path]) -> int:
    forget_unused(cache)
    units = units_in(build)
    failed = False
    if files:
        units = list(dict.fromkeys(unit_for(file, units) for file in files))
    else:
        built = {source for unit in units for source in unit.sources}
        for folder in ("src", "apps", "examples", "tests"):
            sources = {*(ROOT / folder).rglob("*.cpp"), *(ROOT / folder).rglob("*.c")}
            for source in sorted(sources - built):
                print(f"{source.relative_to(ROOT)}: no target builds it")
                failed = True
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for text in pool.map(lambda unit: findings(unit, build, cache), units):
            print(text, end="", flush=True)
            failed = failed or bool(text)
    return 1 if failed else 0


if __name__ == "__main__":
    paths = [Path(name).resolve() for name in sys.argv[1:]]
    sys.exit(main(paths[0], paths[1], paths[2:]))
