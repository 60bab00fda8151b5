"""manaq-softnic on the host, as a PCI function of the guest."""

import json
import re
from pathlib import Path

from host import Lab, Process, require, settings
from network import OURS

SOCKET = Path("/run/softnic.sock")
CONTROL = Path("/run/softnic.control")
PCI_ADDRESS = "0000:00:08.0"


class ServedAdapter:
    def __init__(self, lab: Lab, port: dict[str, object], profile: str = "full") -> None:
        self._server: Process = lab.start(
            lab.build / "manaq-softnic",
            *("--socket", SOCKET, "--control", CONTROL),
            *settings(
                port=port, adapter={"mac": OURS.mac, "profile": profile}, log={"level": "debug"}
            ),
        )
        self._server.wait_until("its socket and FIFO", CONTROL.exists)

    @staticmethod
    def qemu_options() -> list[str]:
        socket = {"type": "unix", "path": str(SOCKET)}
        return ["-device", json.dumps({"driver": "vfio-user-pci", "addr": "8", "socket": socket})]

    def cause(self, action: str) -> None:
        """Has it suspend, resume, reset, remove or add the function, as a host does."""
        done = f"the host's action is done: {action}"
        before = self.log().count(done)
        CONTROL.write_text(f"{action}\n")
        self._server.wait_until(action, lambda: self.log().count(done) > before)

    def log(self) -> str:
        return self._server.output()

    def commands(self) -> list[str]:
        """Each request so far and the header of its response, in hexadecimal."""
        found = re.findall(r"is asked (\w+) and answers (\w{64})", self._server.output())
        return [f"{request} {response}\n" for request, response in found]

    def stop(self) -> None:
        """Fails unless it has run until now, and has refused no command."""
        self._server.child.terminate()
        status = self._server.child.wait()
        require(status == 0, f"manaq-softnic ended with status {status}; see {self._server.log}")
        refusals = re.findall(r"refuses command.*", self._server.output())
        require(not refusals, "\n".join(["the adapter", *refusals]))
