"""Each piece of C or C++ in the manual is, word for word, part of a program that a test runs."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
EXAMPLES = sorted([*ROOT.glob("examples/*.cpp"), *ROOT.glob("examples/*.c")])
RUN_BY = r"(example\(.|output_of\(.|examples/|examples\[.)"
BLOCK = re.compile(r"^ *```(?:cpp|c\+\+|c)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def unindented(text: str) -> str:
    return "\n" + "\n".join(line.strip() for line in text.splitlines()) + "\n"


class Manual(unittest.TestCase):
    def test_every_block_is_part_of_an_example(self) -> None:
        programs = [unindented(part.read_text()) for part in ROOT.glob("examples/*.[ch]*")]
        blocks = [(page, block) for page in PAGES for block in BLOCK.findall(page.read_text())]
        self.assertGreater(len(blocks), 5)
        for page, block in blocks:
            with self.subTest(page=page.name, block=block):
                self.assertTrue(any(unindented(block) in program for program in programs))

    def test_every_example_is_run(self) -> None:
        sources = [*ROOT.glob("tests/**/*_test.cpp"), *ROOT.glob("tests/**/meson.build")]
        tests = "".join(source.read_text() for source in sources)
        for example in EXAMPLES:
            with self.subTest(example.name):
                self.assertIsNotNone(re.search(RUN_BY + example.stem + r"\b", tests))


if __name__ == "__main__":
    unittest.main()
