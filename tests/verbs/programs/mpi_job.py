"""Ranks pass messages round a ring, take a sum, and use a window. Each checks what it gets.

With a number, they first spawn so many more, which join them.
"""

import importlib
import random
import sys
from array import array

mpi = importlib.import_module("mpi4py.MPI")  # Linting needs no MPI this way.
SIZES = (1, 4000, 1 << 20, 16 << 20)
TERMS = 10_000


def message(rank: int, size: int) -> bytes:
    return random.Random(rank * 31 + size).randbytes(size)


def uses_window(handle: int) -> bool:
    """Each puts into the next one's, gets that back, and adds to a counter of the first."""
    world = mpi.Intracomm.f2py(handle)
    size, rank, ranks = 100_000, world.rank, world.size
    after, before = (rank + 1) % ranks, (rank - 1) % ranks
    memory, got = bytearray(size + 8), bytearray(size)
    window = mpi.Win.Create(memory, comm=world)
    mine, one = message(rank, size), array("q", [1])
    window.Fence()
    window.Put(mine, after)
    window.Accumulate([one, mpi.INT64_T], 0, target=(size, 1, mpi.INT64_T))
    window.Fence()
    window.Get(got, after)
    window.Fence()
    window.Free()
    count = int.from_bytes(memory[size:], sys.byteorder)
    return (
        got == mine and memory[:size] == message(before, size) and count == (0 if rank else ranks)
    )


def main() -> int:
    world, others = mpi.COMM_WORLD, mpi.Comm.Get_parent()
    if len(sys.argv) > 1:
        others = world.Spawn(sys.executable, [__file__], int(sys.argv[1]))
    if others != mpi.COMM_NULL:
        world = others.Merge(high=len(sys.argv) == 1)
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
    if not uses_window(world.py2f()):
        wrong.append("the window")
    sys.stdout.write(f"rank {rank} of {world.size}: wrong: {wrong}\n")
    if others != mpi.COMM_NULL:
        # Open MPI 5 on UCX can hang if it is left to do this in MPI_Finalize.
        world.Free()
        others.Disconnect()
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
