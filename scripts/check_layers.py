"""Checks that each C++ file given includes only what its folder may use. Run it from the root."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# "FOLDER/" is everything below that folder, and "FOLDER/*" only the files directly in it.
DRIVER_BASE = ("src/base/", "src/hw/", "src/bus/")
RUNTIME_AND_BELOW = (*DRIVER_BASE, "src/driver/", "src/runtime/")

# What a file may include, besides the public headers. The longest key that starts its path holds.
MAY_USE: dict[str, tuple[str, ...]] = {
    "include/manaq/": (),
    "src/base/": ("src/base/",),
    "src/hw/": ("src/base/", "src/hw/"),
    "src/bus/": ("src/base/", "src/bus/"),
    "src/driver/": (*DRIVER_BASE, "src/driver/"),
    "src/driver/queues/": (*DRIVER_BASE, "src/driver/*", "src/driver/queues/"),
    "src/softnic/": ("src/base/", "src/hw/", "src/bus/*", "src/softnic/"),
    "src/runtime/": RUNTIME_AND_BELOW,
    "src/runtime/adapter_server.cpp": (*RUNTIME_AND_BELOW, "src/softnic/"),
    "src/runtime/open_device.cpp": (*RUNTIME_AND_BELOW, "src/softnic/"),
    "src/net/": (*RUNTIME_AND_BELOW, "src/net/"),
    "src/cm/": (*RUNTIME_AND_BELOW, "src/net/", "src/cm/"),
    "src/nvmf/": ("src/base/", "src/nvmf/"),
    "src/smcr/": ("src/base/", "src/smcr/"),
    "src/verbs/": ("src/base/", "src/verbs/"),
    "apps/": ("apps/",),
    "examples/": ("examples/",),
    "tests/": ("src/", "apps/", "tests/"),
}

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
SEARCH_PATH = ("include", "src", "apps", "tests", ".")


def resolve(name: str, source: str) -> str | None:
    """The project's file that an #include names, or None for a system header."""
    for folder in (os.path.dirname(source), *SEARCH_PATH):
        if Path(folder, name).is_file():
            return os.path.relpath(Path(folder, name))
    return None


def covers(pattern: str, header: str) -> bool:
    if pattern.endswith("/*"):
        return Path(header).parent == Path(pattern).parent
    return header.startswith(pattern)


def violations(source: str) -> Iterator[str]:
    layer = max((key for key in MAY_USE if source.startswith(key)), key=len, default=None)
    if layer is None:
        yield f"{source}: its folder is in no layer; add it to scripts/check_layers.py"
        return
    allowed = ("include/manaq/", *MAY_USE[layer])
    for number, line in enumerate(Path(source).read_text().splitlines(), start=1):
        match = INCLUDE.match(line)
        header = resolve(match[1], source) if match else None
        if header and not any(covers(pattern, header) for pattern in allowed):
            yield f"{source}:{number}: {layer} may not use {header}, only {', '.join(allowed)}"


def main(sources: list[str]) -> int:
    found = [violation for source in sources for violation in violations(source)]
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
