# SPDX-License-Identifier: BSD-3-Clause
"""Run the jobs of one path in interleaved rounds."""
from typing import Iterator, NamedTuple, Set, Tuple, Union

from .jobs import Job, Note, Plan, make_jobs
from .measures import Sample
from .site import WEFT, Failure, Site, Transport, WrongResult


class Step(NamedTuple):
    """A job is about to start."""

    round: int
    done: float  # the share of the whole run
    label: str


Event = Union[Note, Step, Sample]


class Rounds:
    def __init__(self, site: Site, plan: Plan) -> None:
        self.site = site
        self.plan = plan
        # By whether a job is one-sided.
        self.transports = {False: [site.weft] + site.peers(),
                           True: [site.weft] + site.window_peers()}
        self.started: Set[str] = set()
        self.passed: Set[Tuple[str, str]] = set()
        self.given_up: Set[Tuple[str, str]] = set()

    def run(self) -> Iterator[Event]:
        jobs = []
        for made in make_jobs(self.site, self.plan):
            if isinstance(made, Job):
                jobs.append(made)
            else:
                yield made
        for index in range(self.plan.rounds * len(jobs)):
            yield from self._run_job(jobs[index % len(jobs)], index, len(jobs))

    def _run_job(self, job: Job, index: int, jobs: int) -> Iterator[Event]:
        number = index // jobs + 1
        # Each transport goes first in turn.
        transports = self.transports[job.one_sided]
        shift = (number - 1) % len(transports)
        order = transports[shift:] + transports[:shift]
        for place, transport in enumerate(order):
            key = (job.name, transport.name)
            if key in self.given_up:
                continue
            done = (index + place / len(order)) / (self.plan.rounds * jobs)
            yield Step(number, done, " on ".join(key))
            try:
                figures = job.run(transport)
            except Failure as failure:
                yield self._note_failure(job, transport, number, failure)
                continue
            self.started.add(transport.name)
            self.passed.add(key)
            for (series, size), value in figures.items():
                yield Sample(series, size, transport.name, number, value)

    def _note_failure(self, job: Job, transport: Transport, number: int,
                      failure: Failure) -> Note:
        name = transport.name
        key = (job.name, name)
        if (name != WEFT and name not in self.started and
                not isinstance(failure, WrongResult)):
            self.transports[job.one_sided].remove(transport)
            return Note(f"{name} does not start, and is left out: {failure}")
        if key in self.passed:
            # It gets another round, but not two failures in a row.
            self.passed.remove(key)
            outcome = f"in round {number}"
        else:
            self.given_up.add(key)
            outcome = f"in round {number}, and is not tried again"
        return Note(f"{job.name} on {name} failed {outcome}: {failure}",
                    name == WEFT)
