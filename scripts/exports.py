"""Prints a linker version script that exports what the headers given declare, and nothing else."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The project's format starts whatever stands directly in a namespace in the first column.
NAMESPACE = re.compile(r"namespace ([\w:]+) \{$")
FORWARD_DECLARATIONS = re.compile(
    r"^namespace \w+ \{\n(?:(?:class|struct) \w+;\n)+\}.*$", re.MULTILINE
)
CLASS = re.compile(r"(?:class|struct) (?:\[\[\w+\]\] )?(\w+)[^;]*\{$")
FUNCTION = re.compile(r"(?!template|using|inline|constexpr|enum)[\w\[][^(=]*?(\w+)\(")
C_FUNCTION = re.compile(r"^\w[^(\n]*\b(manaq_\w+)\(", re.MULTILINE)


def tables_of(name: str) -> tuple[str, str]:
    return f"typeinfo?for?{name}", f"vtable?for?{name}"


def patterns_of(header: str) -> Iterator[str]:
    scopes: list[str] = []
    outer = ""
    for line in FORWARD_DECLARATIONS.sub("", header).splitlines():
        if match := NAMESPACE.match(line):
            scopes.append(match[1])
        elif line.startswith("}  // namespace"):
            scopes.pop()
        elif match := CLASS.match(line):
            outer = "::".join([*scopes, match[1]])
            yield from (f"{outer}::*", *tables_of(outer))
        elif match := CLASS.match(line.removeprefix("  ")):
            yield from tables_of(f"{outer}::{match[1]}")
        elif match := FUNCTION.match(line):
            name = "::".join([*scopes, match[1]])
            # A function that returns a string has a tag in brackets after its name.
            yield f"{name}[^a-z_]*"


def main(headers: list[str]) -> None:
    def texts(suffix: str) -> list[str]:
        return [Path(header).read_text() for header in headers if header.endswith(suffix)]

    patterns = {pattern for text in texts(".hpp") for pattern in patterns_of(text)}
    print('MANAQ_0 {\n  global:\n    extern "C++" {')
    print(*(f"      {pattern};" for pattern in sorted(patterns)), sep="\n")
    print("    };\n  local: *;\n};")
    # A version of their own, which outlasts changes to the C++ classes.
    print("MANAQ_C_1 {\n  global:")
    print(*(f"    {name};" for text in texts(".h") for name in C_FUNCTION.findall(text)), sep="\n")
    print("};")


if __name__ == "__main__":
    main(sys.argv[1:])
