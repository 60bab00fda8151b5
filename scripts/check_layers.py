"""Checks that each C++ file given keeps to its layer. Run it from the root.

A file includes only what its layer may use, and defines a public class's members only if its layer
owns that class's header.
"""

import functools
import os
import re
import sys
from collections.abc import Iterator
from graphlib import TopologicalSorter
from pathlib import Path

# A folder of src/ may use base, those listed, and what they may. It includes its subfolders, unless
# they are listed themselves. docs/architecture.md says what each is for.
USES: dict[str, tuple[str, ...]] = {
    "base": (),
    "config": (),
    "eal": ("config",),
    "hw": (),
    "bus": (),
    "bus/vfio": ("bus",),
    "bus/vfio_user": ("bus",),
    "wire": ("hw",),
    "driver/queues": ("hw", "bus"),
    "driver/objects": ("driver/queues", "config"),
    "driver/gdma": ("driver/objects",),
    "driver/uverbs": ("driver/objects",),
    "softnic": ("hw", "config"),
    "softnic/link": ("softnic", "wire", "bus"),
    "softnic/link/ethdev": ("softnic/link",),
    "softnic/link/shm": ("softnic/link",),
    "softnic/link/udp": ("softnic/link/shm",),
    "softnic/memory": ("softnic", "bus"),
    "softnic/queues": ("softnic/memory",),
    "softnic/transport": ("softnic/queues", "softnic/link"),
    "softnic/engine": ("softnic/transport",),
    "softnic/device": ("softnic/engine", "softnic/link/ethdev", "softnic/link/udp"),
    "softnic/embedded": ("softnic/device",),
    "softnic/server": ("softnic/device",),
    "net": ("driver/gdma", "wire"),
    "api": (
        "net",
        "eal",
        "driver/uverbs",
        "bus/vfio",
        "bus/vfio_user",
        "softnic/embedded",
        "softnic/server",
    ),
    "cm": ("api",),
    "async": ("cm",),
    "sim": ("async", "api"),
}
# Only api opens the software adapter, so these do not get it by way of api.
NO_ADAPTER = ("cm", "async")
# Like any program, these have only the public headers of what lies below them, and base.
PUBLIC_USERS = ("capi", "nvmf", "smcr", "verbs")

# The layer that owns each header of include/manaq/.
HEADERS = {
    "base": "address await_safe device_types error log_level shortage time timer_entry version",
    "config": "config options",
    "eal": "metric_set",
    "driver/queues": "queue_pair_options requests ring_dump",
    "softnic/server": "host_action",
    "api": "adapter_server address_handle completion_queue device discovery gsi handle inspection "
    "memory memory_keys queue_pair relocation shared_port shared_receive_queue",
    "cm": "connection_manager",
    "async": "async_queue_pair buffer cancel_scope linger listener manaq message metrics operation "
    "runtime task task_group task_handle waiting worker",
    "sim": "simulation",
    "nvmf": "nvmf nvmf_initiator nvmf_secret nvmf_statistics nvmf_store nvmf_target",
    "smcr": "smc",
}
OWNERS = {
    f"include/manaq/{name}.hpp": layer for layer, names in HEADERS.items() for name in names.split()
} | {"include/manaq/manaq.h": "capi"}

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
SEARCH_PATH = ("include", "src", "apps", "tests", ".")
# The project's format starts whatever stands directly in a namespace in the first column.
NAMESPACE = re.compile(r"namespace ([\w:]*) ?\{$")
CLASS = re.compile(r"(?:class|struct) (?:\[\[\w+\]\] )?(\w+)\b(?!::)[^;]*\{$")
MEMBER = re.compile(r"(?:\S[^(=]*[ *&])?((?:\w+::)+)(?:~?\w+|operator[^(]+)\(")


@functools.cache
def below(layer: str) -> frozenset[str]:
    """The layer, and all that it may use."""
    if layer in PUBLIC_USERS:
        return frozenset({layer, *USES})
    found = {layer, "base"}.union(*(below(other) for other in USES[layer]))
    return frozenset(n for n in found if layer not in NO_ADAPTER or not n.startswith("softnic"))


def layer_of(path: str) -> str | None:
    if path.startswith("apps/"):
        return "/".join(path.split("/")[:2])
    if not path.startswith("src/"):
        return OWNERS.get(path) if path.startswith("include/") else path.split("/")[0]
    folder = Path(path).parent.relative_to("src")
    return next(
        (str(f) for f in (folder, *folder.parents) if str(f) in (*USES, *PUBLIC_USERS)), None
    )


def may_include(source: str, layer: str, header: str) -> bool:
    other, public = layer_of(header), header.startswith("include/")
    if layer == "tests":
        return True
    if not source.startswith(("src/", "include/")):
        return public or other in (layer, "apps/common" if layer != "examples" else None)
    if not public and source.startswith("include/"):
        return False
    if not public and layer in PUBLIC_USERS:
        return other in (layer, "base")
    return other in below(layer)


def resolve(name: str, source: str) -> str | None:
    """The project's file that an #include names, or None for a system header."""
    for folder in (os.path.dirname(source), *SEARCH_PATH):
        if Path(folder, name).is_file():
            return os.path.relpath(Path(folder, name))
    return None


def scoped_lines(path: str) -> Iterator[tuple[int, str, str]]:
    """Each line with its number, and the namespace that it stands in."""
    scopes: list[str] = []
    lines = Path(path).read_text().splitlines()
    for number, line in enumerate(lines, start=1):
        # A namespace of one line has no closing comment.
        ends_short = line == "}" and NAMESPACE.match(lines[number - 3])
        if match := NAMESPACE.match(line):
            scopes.append(f"{match[1] or '(unnamed)'}::")
        elif scopes and (line.startswith("}  // namespace") or ends_short):
            scopes.pop()
        yield number, "".join(scopes), line


@functools.cache
def public_classes() -> dict[str, str]:
    """The header of each, by its whole name."""
    return {
        scope + match[1]: header
        for header in OWNERS
        if Path(header).is_file()
        for _, scope, line in scoped_lines(header)
        if (match := CLASS.match(line))
    }


def violations(source: str) -> Iterator[str]:
    layer = layer_of(source)
    if layer is None:
        yield f"{source}: it is in no layer; add it to scripts/check_layers.py"
        return
    for number, scope, line in scoped_lines(source):
        if match := INCLUDE.match(line):
            header = resolve(match[1], source)
            if header and not may_include(source, layer, header):
                yield f"{source}:{number}: {layer} may not use {header}"
        elif source.startswith("src/") and (match := MEMBER.match(line)):
            name = scope + match[1].removesuffix("::")
            if (header := public_classes().get(name)) and OWNERS[header] != layer:
                yield f"{source}:{number}: {name} belongs to {OWNERS[header]}, which owns {header}"


def main(sources: list[str]) -> int:
    TopologicalSorter(USES).prepare()  # It raises an error if the layers have a cycle.
    found = [violation for source in sources for violation in violations(source)]
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
