"""Prints whole DH-HMAC-CHAP transactions, which share no code or constant with manaq's.

A line has the two secrets, the hash and the group, and then in hexadecimal the random bytes of the
host and of the controller, and each message. "-" stands for no controller secret.
"""

import base64
import hashlib
import hmac
import itertools
import random
import struct
from collections.abc import Iterator

HOST = b"nqn.2026-01.com.example:host"
SUBSYSTEM = b"nqn.2026-01.com.example:disks"
HASHES = {1: "sha256", 2: "sha384", 3: "sha512"}
# RFC 7919, appendix A: the bits of each prime, and the last term of its formula.
GROUPS = {
    1: (2048, 560316),
    2: (3072, 2625351),
    3: (4096, 5736041),
    4: (6144, 15705020),
    5: (8192, 10965728),
}
# From `nvme gen-dhchap-key` of nvme-cli 2.3: each length, and each transformation.
SECRETS = (
    "DHHC-1:00:Y4Ggj+92hOuBxZYUu4BNm8cQ/uUSUitLP2dM34w4fMMqlkQ9:",
    "DHHC-1:00:cex7uejmIbXyVTDWnsh0yHhGiNuR3laIpLzwh5p6DJ2fe6x8ts0MWE0Y1r5rejcK1XvwNQ==:",
    "DHHC-1:00:CNvA+2bxUfbEq/2U3+ovMx1J8Z7Y8/PLvBqo2hfkjVrdWTauXcdkRmZ7+KihCb3+s4ZaMZ1dSLmlc+O4Xn"
    "LDGJFSxyc=:",
    "DHHC-1:01:SkGcbYMbwFvlv2Z/WV4GJRBbaV6Ra/wCDjEaN7Vb0tCom//p:",
    "DHHC-1:02:JE7/dGTLygj67E0E04rjyAyYvrDfD4KbHa1gRHEKRd/O4NolAUz0vraaKulLT/UV/Zr2nA==:",
    "DHHC-1:03:129ygy2XQFc2DPcpwiz4OubgVzhU+Z/KBQKg6YdPm+nvP4/Azy5CaC+9TYI1NMQOpDPDk/q5iIx7VWS7oO"
    "NEwwQYZYs=:",
    # Linux 6.12 takes a key that is longer than its hash, and 6.1 does not.
    "DHHC-1:01:cex7uejmIbXyVTDWnsh0yHhGiNuR3laIpLzwh5p6DJ2fe6x8ts0MWE0Y1r5rejcK1XvwNQ==:",
)


def prime(group: int) -> int:
    bits, term = GROUPS[group]
    guard = 64
    scaled_e, part, n = 0, 1 << (bits - 130 + guard), 1
    while part != 0:
        scaled_e, part, n = scaled_e + part, part // n, n + 1
    return (1 << bits) - (1 << (bits - 64)) + (((scaled_e >> guard) + term) << 64) - 1


def key_of(secret: str, nqn: bytes) -> bytes:
    _, number, encoded, _ = secret.split(":")
    key = base64.b64decode(encoded)[:-4]
    if number == "00":
        return key
    return hmac.digest(key, nqn + b"NVMe-over-Fabrics", HASHES[int(number)])


def exchange(group: int, draw: random.Random, *, leading_zero: bool) -> tuple[bytes, ...]:
    """The controller's exponent and the host's, their public values, and the shared secret."""
    if group == 0:
        return (b"",) * 5
    p, size = prime(group), GROUPS[group][0] // 8
    x, y = draw.getrandbits(511), draw.getrandbits(511)
    of_controller = pow(2, x, p)
    shared = pow(of_controller, y, p)
    while leading_zero and shared >> (8 * size - 8):
        y, shared = y + 1, shared * of_controller % p
    values = (number.to_bytes(size, "big") for number in (of_controller, pow(2, y, p), shared))
    return (x.to_bytes(64, "big"), y.to_bytes(64, "big"), *values)


def transcript(
    secrets: tuple[str, str], hash_id: int, group: int, draw: random.Random
) -> Iterator[bytes]:
    name = HASHES[hash_id]
    length = hashlib.new(name).digest_size
    both_ways = secrets[1] != "-"
    t_id, s1, s2, c1, c2 = (draw.randbytes(size) for size in (2, 4, 4, length, length))
    x, y, gx, gy, shared = exchange(group, draw, leading_zero=group == 1)
    yield t_id + y + s2 + c2
    yield x + s1 + c1

    def response(secret: str, nonce: bytes, label: bytes, own: bytes, other: bytes) -> bytes:
        challenge, sequence = nonce[:length], nonce[length:]
        if group != 0:
            challenge = hmac.digest(hashlib.new(name, shared).digest(), challenge, name)
        text = challenge + sequence + t_id + b"\0" + label + own + b"\0" + other
        return hmac.digest(key_of(secret, own), text, name)

    def header(auth_type: int, auth_id: int) -> bytes:
        return bytes([auth_type, auth_id, 0, 0]) + t_id

    lists = struct.pack("30s30s", bytes([1, 2, 3]), bytes([1, 2, 3, 4, 5, 0]))
    yield header(0, 0) + bytes([0, 1, 1, 0, 3, 6]) + lists
    yield header(1, 1) + struct.pack("<BxBBH", length, hash_id, group, len(gx)) + s1 + c1 + gx
    r1 = response(secrets[0], c1 + s1, b"HostHost", HOST, SUBSYSTEM)
    fields = struct.pack("<BxBxH", length, both_ways, len(gy))
    yield header(1, 2) + fields + s2 + r1 + (c2 if both_ways else bytes(length)) + gy
    r2 = response(secrets[1], c2 + s2, b"Controller", SUBSYSTEM, HOST) if both_ways else b""
    yield header(1, 3) + struct.pack("<BxB7x", length, both_ways) + r2
    if both_ways:
        yield header(1, 4) + bytes(10)


def main() -> None:
    draw = random.Random(1)
    cases = itertools.product((False, True), HASHES, (0, *GROUPS))
    for index, (both_ways, hash_id, group) in enumerate(cases):
        of_controller = SECRETS[(index + 3) % len(SECRETS)] if both_ways else "-"
        secrets = (SECRETS[index % len(SECRETS)], of_controller)
        parts = transcript(secrets, hash_id, group, draw)
        print(*secrets, hash_id, group, *(part.hex() for part in parts))


if __name__ == "__main__":
    main()
