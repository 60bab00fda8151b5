# shellcheck shell=bash
# Progress and errors go to standard error, which leaves standard output to the results.

say() { printf 'run: %s\n' "$*" >&2; }

# fail CAUSE REMEDY [STATUS]
fail() {
  printf 'run: %s\n  remedy: %s\n' "$1" "$2" >&2
  exit "${3:-1}"
}

have() { command -v "$1" >/dev/null; }
