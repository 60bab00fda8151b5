"""Runs each `console` block of docs/cli.md in a new shell. In its output, … stands for any text."""

import re
from pathlib import Path

from shells import ROOT, ShellTest, main

PROMPT = "manaq> "


def squeezed(line: str) -> str:
    return " ".join(line.split())


def transcripts_of(page: Path, least: int) -> list[str]:
    manual = page.read_text(encoding="utf-8")
    blocks = re.findall(r"^```console\n(.*?)^```", manual, re.DOTALL | re.MULTILINE)
    assert len(blocks) >= least
    return blocks


def check_transcript(test: ShellTest, block: str, *arguments: str) -> None:
    lines = block.splitlines()
    script = "".join(f"{line.removeprefix(PROMPT)}\n" for line in lines if line.startswith(PROMPT))
    expected = [squeezed(line) for line in lines if not line.startswith(PROMPT)]
    _, output = test.run_cli(script.encode(), *arguments)
    printed = [squeezed(re.sub(r"^stdin:\d+: ", "", line)) for line in output.splitlines()]
    for i, (wanted, line) in enumerate(zip(expected, printed, strict=False)):
        if re.fullmatch(".*".join(map(re.escape, wanted.split("…"))), line):
            printed[i] = wanted
    with test.subTest(lines[0]):
        test.assertEqual(printed, expected)


class Transcripts(ShellTest):
    def test_the_manual_is_true(self) -> None:
        for block in transcripts_of(ROOT / "docs/cli.md", least=5):
            check_transcript(self, block)


if __name__ == "__main__":
    main()
