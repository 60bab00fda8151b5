"""Runs manaq-cli on a pseudo-terminal."""

import os
import pty
import termios
import time

from shells import CLI, PATIENCE_S, ShellTest, read_some

PROMPT = "manaq> "


class TerminalTest(ShellTest):
    context = ""  # for a failure's message

    def open_terminal(self) -> None:
        self.terminal, device = pty.openpty()
        self.addCleanup(os.close, self.terminal)
        termios.tcsetwinsize(self.terminal, (24, 1000))
        self.environment["TERM"] = "xterm"
        self.screen = ""
        self.process = self.start(
            ["setsid", "--ctty", CLI], stdin=device, stdout=device, stderr=device
        )
        os.close(device)
        self.expect(PROMPT)

    def read_on(self) -> bool:
        try:
            more = read_some(self.terminal)
        except TimeoutError:
            self.fail(f"it hangs: {self.context}\n{self.screen}")
        self.screen += more.decode(errors="replace")
        return bool(more)

    def expect(self, text: str) -> str:
        """All that comes before it."""
        while text not in self.screen:
            self.assertTrue(self.read_on(), f"it has ended: {self.context}\n{self.screen}")
        before, self.screen = self.screen.split(text, 1)
        return before

    def expect_end(self) -> None:
        while self.read_on():
            pass
        self.assertEqual(self.process.wait(PATIENCE_S), 0, f"{self.context}\n{self.screen}")

    def await_editor(self) -> None:
        """libedit shows the prompt before it takes over the terminal, which eats a Ctrl-D."""
        deadline = time.monotonic() + PATIENCE_S
        while termios.tcgetattr(self.terminal)[3] & termios.ICANON:
            self.assertLess(time.monotonic(), deadline, f"it reads no keys: {self.context}")
            time.sleep(0.001)

    def type(self, keys: str) -> None:
        os.write(self.terminal, keys.encode())

    def enter(self, keys: str) -> str:
        self.type(keys + "\r")
        self.expect("\n")
        return self.expect(PROMPT)
