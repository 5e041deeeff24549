# SPDX-License-Identifier: BSD-3-Clause
"""Real programs: their inputs, and how to check and time a run of each."""
import glob
import os
import re
import shutil
from typing import Callable, Dict, List, NamedTuple, Optional

from . import inputs
from .measures import Measure, Series, point
from .site import Failure, WrongResult, first_words

NUMBER = r"[-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?"
# Sound runs of these inputs drift by about 4e-5.
ENERGY_DRIFT = 2e-3
# Rounding alone gives about 1e-15.
FFT_ERROR = 1e-12


class App(NamedTuple):
    """One run of a program, which may time several of its parts."""

    name: str
    program: str
    package: str  # Debian's
    arguments: List[str]
    input_name: str
    input_text: Callable[[int], str]  # for so many ranks
    titles: Dict[str, str]  # by the name of each measure
    # Milliseconds, in the order of the titles. Raises Failure if it is wrong.
    read: Callable[[str], List[float]]
    output_name: str = ""  # if the results are not on stdout
    folders: str = ""  # a pattern for where it may be, outside PATH

    def find(self) -> Optional[str]:
        folders = os.get_exec_path() + sorted(glob.glob(self.folders))
        path = shutil.which(self.program, path=os.pathsep.join(folders))
        return os.path.abspath(path) if path else None

    def write_input(self, folder: str, ranks: int) -> None:
        with open(os.path.join(folder, self.input_name), "w") as file:
            file.write(self.input_text(ranks))

    def times(self, folder: str, output: str) -> Dict[str, float]:
        if self.output_name:
            try:
                with open(os.path.join(folder, self.output_name),
                          errors="replace") as file:
                    output = file.read()
            except FileNotFoundError:
                raise Failure(f"it wrote no {self.output_name}: "
                              + first_words(output)) from None
        times = self.read(output)
        require(all(time > 0 for time in times), "a time is not above 0")
        return dict(zip(self.titles, times))


def require(condition: bool, fault: str) -> None:
    if not condition:
        raise WrongResult("wrong result: " + fault)


def read_lammps(output: str) -> List[float]:
    """The system is closed, so it must keep its atoms and its energy."""
    rows = re.findall(rf"^ *\d+ +(\d+) +({NUMBER}) *$", output, re.M)
    loop = re.search(rf"^Loop time of ({NUMBER}) ", output, re.M)
    if len(rows) != 2 or not loop:
        raise Failure("it did not finish its steps: " + first_words(output))
    (atoms, first), (left, last) = rows
    require(atoms == left, f"{left} of {atoms} atoms are left")
    require(abs(float(last) - float(first)) <= ENERGY_DRIFT * abs(float(first)),
            f"the energy went from {first} to {last}")
    return [float(loop.group(1)) * 1e3]


def read_lu(output: str) -> List[float]:
    """Its times have two decimals, so work them out from its rates."""
    rates = [float(rate) for rate in
             re.findall(rf"^WALL .* ({NUMBER}) PASSED", output, re.M)]
    require(len(rates) == inputs.LU_SYSTEMS and all(rates),
            f"{len(rates)} of {inputs.LU_SYSTEMS} systems passed the residual "
            "check")
    megaflops = (2 / 3 * inputs.LU_ORDER + 3 / 2) * inputs.LU_ORDER ** 2 / 1e6
    return [sum(megaflops / rate for rate in rates) * 1e3]


def read_hpcc(output: str) -> List[float]:
    summary = dict(re.findall(rf"^(\w+)=({NUMBER})$", output, re.M))

    def value(key: str) -> float:
        require(key in summary, f"its summary has no number for {key}")
        return float(summary[key])

    require(value("Success") == 1, "it says that its checks failed")
    # The program itself lets 1% of the table be wrong.
    require(value("MPIRandomAccess_Errors") == 0, "RandomAccess lost updates")
    require(value("MPIFFT_maxErr") < FFT_ERROR,
            "the inverse FFT did not restore the data")
    fft = sum(value(f"MPIFFT_time{step}") for step in range(7))
    return [seconds * 1e3 for seconds in
            (value("MPIRandomAccess_time"), fft, value("HPL_time"))]


def lammps(name: str, title: str, script: str) -> App:
    return App(name, "lmp", "lammps", "-in input -log none -nocite".split(),
               "input", lambda ranks: script, {name: title}, read_lammps)


APPS = [
    lammps("lammps-melt", "LAMMPS, 5,000 steps of 108 atoms", inputs.MELT),
    lammps("lammps-salt", "LAMMPS, 1,000 steps of 64 ions with PPPM",
           inputs.SALT),
    App("scalapack", "xdlu", "scalapack-mpi-test", [], "LU.dat", inputs.lu,
        {"scalapack-lu": "ScaLAPACK, 20 systems of order 200 solved by LU"},
        read_lu, folders="/usr/lib/*/scalapack/openmpi-tests"),
    App("hpcc", "hpcc", "hpcc", [], "hpccinf.txt", inputs.hpcc,
        {"hpcc-random": "HPC Challenge, RandomAccess",
         "hpcc-fft": "HPC Challenge, FFT",
         "hpcc-hpl": "HPC Challenge, HPL in blocks of 4"},
        read_hpcc, output_name="hpccoutf.txt"),
]


def series_of(name: str) -> Series:
    return Series(name, "", "ms", ranks=0, sized=False)


APP_MEASURES: List[Measure] = [point(name, title, series_of(name), 0)
                               for app in APPS
                               for name, title in app.titles.items()]
