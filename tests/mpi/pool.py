# SPDX-License-Identifier: BSD-3-Clause
"""Run an mpi4py process pool, which spawns its workers from a second thread.

Start it with one rank: mpirun -n 1 --oversubscribe python3 pool.py
"""

import random
import sys

from mpi4py.futures import MPIPoolExecutor

WORKERS = 2
SIZES = [0, 1, 1000, 70_001, 3_000_001, 8_000_003]


def square(number):
    return number * number


def mirror(data):
    return data[::-1]


def find_fault(pool):
    """Return a description of the first wrong result, or None."""
    numbers = range(100)
    for number, result in zip(numbers, pool.map(square, numbers)):
        if result != square(number):
            return f"the square of {number} came back as {result}"

    blobs = [random.Random(size).randbytes(size) for size in SIZES]
    for blob, result in zip(blobs, pool.map(mirror, blobs)):
        if result != mirror(blob):
            return f"the result for {len(blob)} bytes is wrong"
    return None


def main():
    with MPIPoolExecutor(max_workers=WORKERS) as pool:
        fault = find_fault(pool)
    if fault:
        sys.exit(f"pool.py: {fault}")
    print("all pool results are right")


if __name__ == "__main__":
    main()
