# SPDX-License-Identifier: BSD-3-Clause
"""Move Python objects as mpi4py does, under MPI_THREAD_MULTIPLE.

It learns each length with a matched probe. Start it with two ranks or more,
in a folder where it may leave a file.
"""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor

from mpi4py import MPI
from mpi4py.util import pkl5

WORLD = MPI.COMM_WORLD
RANK, RANKS = WORLD.rank, WORLD.size
NEXT, PREVIOUS = (RANK + 1) % RANKS, (RANK - 1) % RANKS
SIZES = [0, 1, 1000, 70_001, 1_000_003]


def blob(rank, size):
    return random.Random(rank + RANKS * size).randbytes(size)


def ring(size):
    request = WORLD.issend(blob(RANK, size), NEXT, tag=size)
    assert WORLD.recv(source=MPI.ANY_SOURCE, tag=size) == blob(PREVIOUS, size)
    request.wait()


def rings_in_threads():
    assert MPI.Query_thread() == MPI.THREAD_MULTIPLE
    with ThreadPoolExecutor(len(SIZES)) as threads:
        list(threads.map(ring, SIZES))


def buffers_out_of_band():
    comm = pkl5.Intracomm(WORLD)
    buffers = [pickle.PickleBuffer(blob(RANK, size)) for size in SIZES]
    got = comm.sendrecv(buffers, NEXT, source=PREVIOUS)
    assert list(map(bytes, got)) == [blob(PREVIOUS, size) for size in SIZES]


def collectives():
    for size in SIZES:
        everyone = [blob(rank, size) for rank in range(RANKS)]
        assert WORLD.allgather(everyone[RANK]) == everyone
        assert WORLD.alltoall(everyone) == [everyone[RANK]] * RANKS
        assert WORLD.allreduce(everyone[RANK]) == b"".join(everyone)


def interleaved_file():
    """The ranks' blocks alternate, so that Open MPI has to exchange them."""
    block, blocks = 1000, 100
    mine = MPI.BYTE.Create_vector(blocks, block, block * RANKS).Commit()
    file = MPI.File.Open(WORLD, "blocks", MPI.MODE_CREATE | MPI.MODE_RDWR)
    file.Set_view(RANK * block, MPI.BYTE, mine)
    file.Write_all(blob(RANK, block * blocks))
    file.Sync()
    WORLD.Barrier()
    file.Sync()
    got = bytearray(block * blocks)
    file.Set_view(NEXT * block, MPI.BYTE, mine)
    file.Read_all(got)
    assert got == blob(NEXT, block * blocks)
    file.Close()
    mine.Free()


rings_in_threads()
buffers_out_of_band()
collectives()
interleaved_file()
print("all objects are right")
