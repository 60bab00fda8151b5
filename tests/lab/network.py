"""Who has which address. Only ARP and NDP tell one end the other's MAC address."""

from dataclasses import dataclass

from host import LINK_MTU, Lab
from machine import Guest


@dataclass(frozen=True)
class Station:
    number: int

    @property
    def mac(self) -> str:
        return f"02:00:00:00:00:{self.number:02x}"

    @property
    def ipv4(self) -> str:
        return f"192.0.2.{self.number}"

    @property
    def ipv6(self) -> str:
        return f"2001:db8::{self.number}"

    def bring_up(self, interface: str) -> str:
        """The commands that give a guest's NIC these addresses."""
        return (
            f"ip link set {interface} mtu {LINK_MTU} up\n"
            f"ip address add {self.ipv4}/24 dev {interface}\n"
            f"ip address add {self.ipv6}/64 dev {interface} nodad"
        )


OURS, THEIRS = Station(1), Station(2)

# A second link, on which the host's kernel and the guest's talk TCP.
SIDE_HOST, SIDE_GUEST, SIDE_MAC = "198.51.100.1", "198.51.100.2", "02:00:00:00:01:02"


def side_link(lab: Lab) -> list[str]:
    return lab.tap("side", SIDE_MAC, f"{SIDE_HOST}/24")


def join_side_link(guest: Guest) -> None:
    interface = guest.interface(SIDE_MAC)
    guest.run(f"ip link set {interface} up; ip address add {SIDE_GUEST}/24 dev {interface}")
