"""Two ranks exchange short and long messages and take a sum. Each checks what it gets."""

import importlib
import random
import sys
from array import array

SIZES = (1, 4000, 1 << 20)
TERMS = 10_000


def message(rank: int, size: int) -> bytes:
    return random.Random(rank * 31 + size).randbytes(size)


def main() -> int:
    world = importlib.import_module("mpi4py.MPI").COMM_WORLD  # Linting needs no MPI this way.
    rank, other = world.rank, 1 - world.rank
    wrong = []
    for size in SIZES:
        got = bytearray(size)
        world.Sendrecv(message(rank, size), dest=other, recvbuf=got, source=other)
        if got != message(other, size):
            wrong.append(f"the message of {size} bytes")
    sums = array("q", [0] * TERMS)
    world.Allreduce(array("q", [(rank + 1) * term for term in range(TERMS)]), sums)
    if list(sums) != [3 * term for term in range(TERMS)]:
        wrong.append("the sum")
    sys.stdout.write(f"rank {rank} of {world.size}: wrong: {wrong}\n")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
