"""Ranks pass short and long messages round a ring, and take a sum. Each checks what it gets.

With a number, they first spawn so many more, which join them.
"""

import importlib
import random
import sys
from array import array

SIZES = (1, 4000, 1 << 20)
TERMS = 10_000


def message(rank: int, size: int) -> bytes:
    return random.Random(rank * 31 + size).randbytes(size)


def main() -> int:
    mpi = importlib.import_module("mpi4py.MPI")  # Linting needs no MPI this way.
    world = mpi.COMM_WORLD
    if len(sys.argv) > 1:
        world = world.Spawn(sys.executable, [__file__], int(sys.argv[1])).Merge(high=False)
    elif mpi.Comm.Get_parent() != mpi.COMM_NULL:
        world = mpi.Comm.Get_parent().Merge(high=True)
    rank, ranks = world.rank, world.size
    after, before = (rank + 1) % ranks, (rank - 1) % ranks
    wrong = []
    for size in SIZES:
        got = bytearray(size)
        world.Sendrecv(message(rank, size), dest=after, recvbuf=got, source=before)
        if got != message(before, size):
            wrong.append(f"the message of {size} bytes")
    sums = array("q", [0] * TERMS)
    world.Allreduce(array("q", [(rank + 1) * term for term in range(TERMS)]), sums)
    if list(sums) != [ranks * (ranks + 1) // 2 * term for term in range(TERMS)]:
        wrong.append("the sum")
    sys.stdout.write(f"rank {rank} of {world.size}: wrong: {wrong}\n")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
