#!/usr/bin/python3
"""Has scapy recompute the ICRC of every packet in some captures, and tshark dissect them all.

Exits 0 if both accept every packet, 1 if not, and 77 if either is not installed.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

SKIPPED = 77

try:
    from scapy.contrib.roce import BTH  # type: ignore[import]
    from scapy.layers.inet import IP, UDP  # type: ignore[import]
    from scapy.layers.inet6 import IPv6  # type: ignore[import]
    from scapy.layers.l2 import Dot1Q, Ether  # type: ignore[import]
    from scapy.utils import RawPcapReader, wrpcap  # type: ignore[import]
except ImportError:
    print("scapy is not installed", file=sys.stderr)
    sys.exit(SKIPPED)

BTH_BYTES = 12
ICRC_BYTES = 4
# The bytes between the BTH and the payload, by opcode.
EXTENSION_BYTES = {
    **{0x00: 0, 0x01: 0, 0x02: 0, 0x03: 4, 0x04: 0, 0x05: 4},  # SEND
    **{0x06: 16, 0x07: 0, 0x08: 0, 0x09: 4, 0x0A: 16, 0x0B: 20},  # WRITE
    **{0x0C: 16, 0x0D: 4, 0x0E: 0, 0x0F: 4, 0x10: 4, 0x11: 4},  # READ, ACK
    **{0x64: 8, 0x65: 12},  # UD
}
ONLY_OPCODES = (0x04, 0x05, 0x0A, 0x0B, 0x10, 0x64, 0x65)


@dataclass(frozen=True)
class Kind:
    ip_version: int
    tagged: bool
    opcode: int
    payload_bytes: int


def ipv6_icrc(packet: bytes) -> bytes:
    """Scapy knows the ICRC of IPv4 only."""
    masked = bytearray(packet[:-ICRC_BYTES])
    masked[0] |= 0x0F
    # Traffic class and flow label, hop limit, UDP checksum, and the BTH's congestion bits.
    for offset in (1, 2, 3, 7, 46, 47, 52):
        masked[offset] = 0xFF
    return zlib.crc32(b"\xff" * 8 + masked).to_bytes(ICRC_BYTES, "little")


def judge_frame(frame: bytes) -> Kind:
    """Raises ValueError for a frame that is not good RoCEv2."""
    ether = Ether(frame)
    if BTH not in ether:
        raise ValueError("it is not RoCEv2")
    bth = ether[BTH]
    transport = ether[UDP].original[8 : ether[UDP].len]
    if IP in ether:
        due = bth.compute_icrc(b"")
    else:
        due = ipv6_icrc(ether[IPv6].original[: 40 + ether[IPv6].plen])
    if transport[-ICRC_BYTES:] != due:
        raise ValueError(f"its ICRC is {transport[-ICRC_BYTES:].hex()}, not {due.hex()}")
    if bth.opcode not in EXTENSION_BYTES:
        raise ValueError(f"its opcode is {bth.opcode:#x}")
    padded = transport[BTH_BYTES + EXTENSION_BYTES[bth.opcode] : -ICRC_BYTES]
    length = len(padded) - bth.padcount
    if len(padded) % 4 != 0 or length < 0 or any(padded[length:]):
        raise ValueError(f"{len(padded)} bytes do not end in a pad of {bth.padcount} zeros")
    return Kind(4 if IP in ether else 6, Dot1Q in ether, bth.opcode, length)


def tshark_faults(frames: list[bytes]) -> Iterator[str]:
    # Its heuristics would take our payloads for other protocols, and then find those malformed.
    decodes = subprocess.check_output(
        ["tshark", "-G", "heuristic-decodes"], text=True, stderr=subprocess.DEVNULL
    )
    rows = [line.split("\t") for line in decodes.splitlines()]
    guessers = {row[1] for row in rows if row[0].startswith("infiniband")} - {"infiniband"}
    with tempfile.NamedTemporaryFile(suffix=".pcap") as merged:
        wrpcap(merged.name, frames, linktype=1)
        command = ["tshark", "-n", "-r", merged.name, "-o", "ip.check_checksum:TRUE", "-Tfields"]
        command += ["-eframe.number", "-einfiniband.bth.opcode", "-e_ws.malformed"]
        command += ["-eip.checksum_bad.expert"]
        command += [f"--disable-protocol={name}" for name in sorted(guessers)]
        command += ["--disable-heuristic=eth_over_ib"]  # Its protocol cannot be disabled.
        lines = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).splitlines()
    if len(lines) != len(frames):
        yield f"tshark read {len(lines)} of {len(frames)} frames"
    for line in lines:
        number, opcode, *complaints = line.split("\t")
        if not opcode or any(complaints):
            yield f"tshark: frame {number}, opcode {opcode or 'none'}: {' '.join(complaints)}"


def gaps(kinds: set[Kind]) -> Iterator[str]:
    if not any(kind.tagged for kind in kinds):
        yield "no frame has a VLAN tag"
    for version in (4, 6):
        seen = {(kind.opcode, kind.payload_bytes) for kind in kinds if kind.ip_version == version}
        for opcode in sorted(EXTENSION_BYTES.keys() - {opcode for opcode, _ in seen}):
            yield f"IPv{version} has no packet of opcode {opcode:#x}"
        for opcode, length in sorted({(o, n) for o in ONLY_OPCODES for n in range(8)} - seen):
            yield f"IPv{version} has no packet of opcode {opcode:#x} with {length} bytes"


def blind_spots(frame: bytes) -> Iterator[str]:
    """A judge that cannot object proves nothing."""
    try:
        judge_frame(frame[:-5] + bytes([frame[-5] ^ 1]) + frame[-4:])
    except ValueError:
        return
    yield "a damaged frame passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captures", nargs="+", type=Path)
    parser.add_argument(
        "--complete",
        action="store_true",
        help="also require every opcode over both IP versions, payloads of 0 to 7 bytes and a VLAN",
    )
    arguments = parser.parse_args()
    if not shutil.which("tshark"):
        print("tshark is not installed", file=sys.stderr)
        return SKIPPED

    frames: list[bytes] = []
    kinds: set[Kind] = set()
    faults: list[str] = []
    for path in arguments.captures:
        for number, (frame, _) in enumerate(RawPcapReader(str(path)), start=1):
            frames.append(frame)
            try:
                kinds.add(judge_frame(frame))
            except ValueError as fault:
                faults.append(f"{path}, frame {number}: {fault}")
    if frames:
        faults += [*tshark_faults(frames), *blind_spots(max(frames, key=len))]
    else:
        faults.append("there is no frame")
    if arguments.complete:
        faults += gaps(kinds)
    print(*faults, f"{len(frames)} frames, {len(faults)} faults", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
