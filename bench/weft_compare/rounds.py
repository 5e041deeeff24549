# SPDX-License-Identifier: BSD-3-Clause
"""Run the jobs of one path in interleaved rounds."""
import os
import re
from typing import Dict, Iterator, List, NamedTuple, Optional, Set, Tuple, Union

from .measures import BW, FIRST_CONTACT, Measure, Sample, Series
from .site import WEFT, Failure, Site, Transport, first_words

# Milliseconds for each size of a sweep. A job of few sizes gets more, since
# its launch costs as much anyway.
TIME_PER_SIZE = {"shm": 20, "ofi": 60, "verbs": 40}
TIME_PER_JOB = 200


class Plan(NamedTuple):
    measures: List[Measure]
    rounds: int
    ranks: int
    time: Optional[int]
    osu: Optional[str]
    osu_options: List[str]


class Note(NamedTuple):
    text: str
    is_error: bool = False


class Step(NamedTuple):
    """A job is about to start."""

    round: int
    done: float  # the share of the whole run
    label: str


Event = Union[Note, Step, Sample]


class Job(NamedTuple):
    series: Series
    sizes: List[int]
    program: List[str]


def find_program(folder: str, name: str) -> Optional[str]:
    for parent, _, files in os.walk(folder):
        path = os.path.abspath(os.path.join(parent, name))
        if name in files and os.access(path, os.X_OK):
            return path
    return None


def weft_bench(site: Site, plan: Plan, series: Series, sizes: int) -> List[str]:
    program = [site.install.program("weft-bench")] + series.arguments.split()
    if series == FIRST_CONTACT:
        return program
    if series.is_spawn_cycle:
        return program + ("-x 0 -i 2" if site.is_soft_roce else
                          "-x 1 -i 3").split()
    if series == BW and site.is_soft_roce:
        # A full window of the longest messages would take seconds.
        program += ["--window-bytes", "16MiB"]
    time = plan.time or max(TIME_PER_SIZE[site.path], TIME_PER_JOB // sizes,
                            series.time)
    return program + ["--time", str(time)]


def make_job(site: Site, plan: Plan, series: Series) -> Optional[Job]:
    """One job serves all measures of a series. None if OSU lacks it."""
    measures = [each for each in plan.measures if each.series == series]
    sizes = [min(each.smallest for each in measures)]
    while sizes[-1] < max(each.largest for each in measures):
        sizes.append(2 * sizes[-1])
    if plan.osu:
        path = find_program(plan.osu, series.osu)
        if not path:
            return None
        program = [path] + plan.osu_options
    else:
        program = weft_bench(site, plan, series, len(sizes))
    if series.sized:
        program += ["-m", f"{sizes[0]}:{sizes[-1]}"]
    return Job(series, sizes, program)


def parse(job: Job, output: str) -> Dict[int, float]:
    """The figure at each size, from a table of weft-bench's or OSU's."""
    figures = {}
    for line in output.splitlines():
        if not re.fullmatch(r"\s*(\d+(\.\d+)?(\s+|$))+", line):
            continue
        fields = [float(field) for field in line.split()]
        if not job.series.sized:
            # osu_barrier prints its figure alone.
            figures[0] = fields[min(job.series.column, len(fields) - 1)]
        elif len(fields) > job.series.column:
            figures[int(fields[0])] = fields[job.series.column]
    for size in job.sizes:
        if size not in figures or not (figures[size] or job.series.is_count):
            raise Failure(f"it printed no figure above 0 for {size} bytes: "
                          + first_words(output))
    return {size: figures[size] for size in job.sizes}


class Rounds:
    def __init__(self, site: Site, plan: Plan) -> None:
        self.site = site
        self.plan = plan
        self.transports = [site.weft] + site.peers()
        self.started: Set[str] = set()
        self.passed: Set[Tuple[str, str]] = set()
        self.given_up: Set[Tuple[str, str]] = set()

    def run(self) -> Iterator[Event]:
        jobs = []
        wanted = dict.fromkeys(each.series for each in self.plan.measures)
        # A peer whose first job fails is dropped altogether. So spawning,
        # which some peers cannot do, comes last.
        for series in sorted(wanted, key=lambda each: each.spawns):
            job = make_job(self.site, self.plan, series)
            if job:
                jobs.append(job)
            else:
                lack = series.osu or "program for it"
                yield Note(f"{series.name} is left out: {self.plan.osu} has "
                           f"no {lack}")
        for index in range(self.plan.rounds * len(jobs)):
            yield from self._run_job(jobs[index % len(jobs)], index, len(jobs))

    def _run_job(self, job: Job, index: int, jobs: int) -> Iterator[Event]:
        number = index // jobs + 1
        # Each transport goes first in turn.
        shift = (number - 1) % len(self.transports)
        order = self.transports[shift:] + self.transports[:shift]
        for place, transport in enumerate(order):
            key = (job.series.name, transport.name)
            if key in self.given_up:
                continue
            done = (index + place / len(order)) / (self.plan.rounds * jobs)
            yield Step(number, done, " on ".join(key))
            try:
                figures = parse(job, self.site.run(
                    transport, job.series, job.series.ranks or self.plan.ranks,
                    job.program))
            except Failure as failure:
                yield self._note_failure(job, transport, number, failure)
                continue
            self.started.add(transport.name)
            self.passed.add(key)
            for size, value in figures.items():
                yield Sample(job.series.name, size, transport.name, number,
                             value)

    def _note_failure(self, job: Job, transport: Transport, number: int,
                      failure: Failure) -> Note:
        name = transport.name
        key = (job.series.name, name)
        if name != WEFT and name not in self.started:
            self.transports.remove(transport)
            return Note(f"{name} does not start, and is left out: {failure}")
        if key in self.passed:
            # It gets another round, but not two failures in a row.
            self.passed.remove(key)
            outcome = f"in round {number}"
        else:
            self.given_up.add(key)
            outcome = f"in round {number}, and is not tried again"
        return Note(f"{job.series.name} on {name} failed {outcome}: {failure}",
                    name == WEFT)
