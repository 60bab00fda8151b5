"""Runs each `console` block of docs/cli.md in a new shell. In its output, … stands for any text."""

import re

from shells import ROOT, ShellTest, main

PROMPT = "manaq> "


def squeezed(line: str) -> str:
    return " ".join(line.split())


class Transcripts(ShellTest):
    def test_the_manual_is_true(self) -> None:
        manual = (ROOT / "docs/cli.md").read_text(encoding="utf-8")
        blocks = re.findall(r"^```console\n(.*?)^```", manual, re.DOTALL | re.MULTILINE)
        self.assertGreaterEqual(len(blocks), 5)
        for block in blocks:
            lines = block.splitlines()
            script = "".join(
                f"{line.removeprefix(PROMPT)}\n" for line in lines if line.startswith(PROMPT)
            )
            expected = [squeezed(line) for line in lines if not line.startswith(PROMPT)]
            _, output = self.run_cli(script.encode())
            printed = [squeezed(re.sub(r"^stdin:\d+: ", "", line)) for line in output.splitlines()]
            for i, (wanted, line) in enumerate(zip(expected, printed, strict=False)):
                if re.fullmatch(".*".join(map(re.escape, wanted.split("…"))), line):
                    printed[i] = wanted
            with self.subTest(lines[0]):
                self.assertEqual(printed, expected)


if __name__ == "__main__":
    main()
