#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
"""Each real program's results give their times, and any fault is noticed."""
import math
import os
import sys
from typing import Callable, List, Tuple

sys.path.insert(0, os.path.join(os.path.dirname(__file__), "../../bench"))

from weft_compare.apps import read_hpcc, read_lammps, read_lu
from weft_compare.site import Failure

LAMMPS = "0 108 -2.5\n9 108 -2.5001\nLoop time of 0.25 on 2 procs\n"
# At this rate, a system of order 200 takes 1 ms.
LU = "WALL 200 200 2 1 1 2 1 0.00 0.00 5393.33 PASSED\n" * 20
HPCC = ("Success=1\nHPL_time=0.5\nMPIRandomAccess_time=0.125\n"
        "MPIRandomAccess_Errors=0\nMPIFFT_maxErr=1.1e-15\n"
        + "".join(f"MPIFFT_time{step}=1e-03\n" for step in range(7)))


def check(read: Callable[[str], List[float]], text: str, times: List[float],
          faults: List[Tuple[str, str]]) -> None:
    found = read(text)
    assert len(found) == len(times), found
    assert all(math.isclose(*pair, rel_tol=1e-5)
               for pair in zip(found, times)), found
    for right, wrong in faults:
        try:
            read(text.replace(right, wrong, 1))
        except Failure:
            continue
        sys.exit(f"{read.__name__} accepts '{wrong}' for '{right}'")


check(read_lammps, LAMMPS, [250],
      [("9 108", "9 107"), ("-2.5001", "-2.52"), ("-2.5001", "-nan"),
       ("Loop", "ERROR")])
check(read_lu, LU, [20],
      [("PASSED", "FAILED"), ("PASSED", "BYPASS"), ("5393.33", "0.00")])
check(read_hpcc, HPCC, [125, 7, 500],
      [("Success=1", "Success=0"), ("Errors=0", "Errors=1"),
       ("1.1e-15", "1.1e-05"), ("1.1e-15", "nan"), ("HPL_time", "HPL")])
