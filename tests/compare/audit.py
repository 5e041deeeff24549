#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
"""Work out weft-compare's medians and ratios again, from its samples.

Usage: audit.py STEM REPORT ROUNDS TRANSPORT...
The run was of latency-8, rate-8 and latency-sweep.
"""
import csv
import math
import statistics
import sys

stem, report, rounds, *transports = sys.argv[1:]
sizes = {"latency-8": [8], "rate-8": [8],
         "latency-sweep": [1 << power for power in range(23)]}


def table(kind):
    with open(f"{stem}-{kind}.csv") as file:
        return list(csv.DictReader(file))


def figures(measure, size, transport):
    series, divisor = ("bw", size) if measure == "rate-8" else ("latency", 1)
    rows = [row for row in samples if (row["series"], int(row["bytes"]),
                                       row["transport"]) == (series, size, transport)]
    assert [int(row["round"]) for row in rows] == [*range(1, int(rounds) + 1)]
    return [float(row["value"]) / divisor for row in rows]


samples = table("samples")
medians = {(row["measure"], int(row["bytes"]), row["transport"]): row
           for row in table("medians")}
ratios = {(row["measure"], int(row["bytes"])): row for row in table("ratios")}
with open(report) as file:
    text = file.read()

for measure in sizes:
    best, worst = (max, min) if measure == "rate-8" else (min, max)
    found = []
    for size in sizes[measure]:
        middle = {}
        for name in transports:
            values = figures(measure, size, name)
            middle[name] = statistics.median(values)
            row = medians.pop((measure, size, name))
            for column, wanted in (("median", middle[name]),
                                   ("least", min(values)),
                                   ("most", max(values))):
                assert math.isclose(float(row[column]), wanted, rel_tol=1e-5)
        ours = middle.pop("weft")
        row = ratios.pop((measure, size))
        assert middle[row["peer"]] == best(middle.values()), row
        found.append(ours / best(middle.values()))
        assert row["ratio"] == f"{found[-1]:.4f}", row
    verdict = text.split(f"\n{measure}: ")[1].split("weft over")[1]
    assert f": {worst(found):.2f}x" in verdict.splitlines()[0], measure
assert not medians and not ratios

# Each round gives all transports their turn, and another goes first.
order = [row["transport"] for row in samples if row["series"] == "bw"]
assert order[:len(transports) + 1] == transports + transports[1:2], order
