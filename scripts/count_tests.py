"""Counts the results of the last `meson test` in each build folder, case by case."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

REPORT_OPTION = "--gtest_output=json:"


class Result(NamedTuple):
    outcome: Literal["passed", "failed", "skipped"]
    name: str
    reason: str = ""


def cases_in(report: Path) -> Iterator[Result]:
    for suite in json.loads(report.read_text(errors="replace"), strict=False)["testsuites"]:
        for case in suite["testsuite"]:
            name = f"{suite['name']}.{case['name']}"
            if case.get("failures"):
                yield Result("failed", name)
            else:
                yield Result("passed" if case["result"] == "COMPLETED" else "skipped", name)


def results_of(program: dict[str, Any]) -> list[Result]:
    """A program that is not GoogleTest's counts as one case."""
    name, verdict = program["name"], program["result"]
    reports = [
        Path(word.removeprefix(REPORT_OPTION))
        for word in program["command"]
        if word.startswith(REPORT_OPTION)
    ]
    cases = [case for report in reports if report.exists() for case in cases_in(report)]
    if any(case.outcome == "failed" for case in cases):
        return cases
    if verdict == "SKIP":
        return [Result("skipped", name)]
    if verdict != "OK":
        # A crash, a time-out, or a leak that was found after the last case.
        return [*cases, Result("failed", name, f"{verdict}, status {program['returncode']}")]
    if reports and not cases:
        return [Result("failed", name, "it reported no case")]
    return cases or [Result("passed", name)]


def results_in(folder: Path) -> list[Result]:
    log = folder / "meson-logs/testlog.json"
    lines = log.read_text().splitlines() if log.exists() else []
    results = [result for line in lines for result in results_of(json.loads(line))]
    return results or [Result("failed", "meson test", "it ran nothing")]


def main(folders: list[str]) -> int:
    counts: Counter[str] = Counter()
    for folder in folders:
        for outcome, name, reason in results_in(Path(folder)):
            counts[outcome] += 1
            if outcome != "passed":
                print(f"{outcome} in {folder}: {name}" + (f" ({reason})" if reason else ""))
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
