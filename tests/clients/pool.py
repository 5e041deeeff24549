# SPDX-License-Identifier: BSD-3-Clause
"""Run an mpi4py process pool, which spawns its workers from a second thread.

Start it with one rank: mpirun -n 1 --oversubscribe python3 pool.py
"""

import os
import random

from mpi4py import MPI
from mpi4py.futures import MPIPoolExecutor

WORKERS = 2
SIZES = [0, 1, 1000, 70_001, 3_000_001, 8_000_003]


def square(number):
    return number * number


def mirror(data):
    return data[::-1]


def meet():
    MPI.COMM_WORLD.Barrier()
    return os.getpid()


def check(pool):
    numbers = range(100)
    assert list(pool.map(square, numbers)) == list(map(square, numbers))

    blobs = [random.Random(size).randbytes(size) for size in SIZES]
    assert list(pool.map(mirror, blobs)) == list(map(mirror, blobs))

    assert isinstance(pool.submit(square, None).exception(), TypeError)

    # Each task waits for the other, so every worker has to take one.
    meetings = [pool.submit(meet) for _ in range(WORKERS)]
    pids = {meeting.result() for meeting in meetings}
    assert len(pids - {os.getpid()}) == WORKERS


if __name__ == "__main__":
    with MPIPoolExecutor(max_workers=WORKERS) as executor:
        check(executor)
    print("all pool results are right")
