# SPDX-License-Identifier: BSD-3-Clause
"""Medians and ratios, as text, CSV and a plot."""
import csv
import math
import os
import shutil
import statistics
import subprocess
from typing import Dict, Iterable, Iterator, List, NamedTuple, Sequence, Tuple

from .measures import (BEST, BW, BY_HAND, HAND_PACKED, LATENCY, RAW_TCP,
                       Measure, Sample, size_text)
from .site import WEFT, Failure, first_words


class Ratio(NamedTuple):
    """Weft's median over that of the best peer in a group."""

    size: int
    peer: str
    value: float


def figure(value: float) -> str:
    """Three digits or more, and never an exponent."""
    if not value:
        return "0"
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}"


def belongs(transport: str, group: str) -> bool:
    if group == RAW_TCP:
        return transport.endswith("/tcp")
    return transport != WEFT and group in (BEST, transport)


def write_csv(name: str, header: str, rows: Iterable[Sequence[object]]) -> None:
    with open(name, "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header.split())
        writer.writerows(rows)


def ratio_line(measure: Measure, group: str, ratios: List[Ratio]) -> str:
    pick = max if measure.series.less_is_better else min
    worst = pick(ratios, key=lambda ratio: ratio.value)
    line = f"  weft over {group}"
    if worst.peer not in (group, WEFT):
        line += f" ({worst.peer})"
    line += f": {worst.value:.2f}x"
    if measure.is_sweep:
        line += f" at worst, at {size_text(worst.size)}"
    return line


class Report:
    def __init__(self, path: str, measures: List[Measure],
                 samples: List[Sample]) -> None:
        self.path = path
        self.measures = measures
        self.samples = samples
        self.transports = list(dict.fromkeys(s.transport for s in samples))
        self.values: Dict[Tuple[str, int], Dict[str, List[float]]] = {}
        for sample in samples:
            cell = self.values.setdefault((sample.series, sample.size), {})
            cell.setdefault(sample.transport, []).append(sample.value)

    def _sizes(self, measure: Measure) -> List[int]:
        return sorted(size for series, size in self.values
                      if series == measure.series.name
                      and measure.smallest <= size <= measure.largest)

    def _figures(self, measure: Measure, size: int) -> Dict[str, List[float]]:
        divisor = size if measure.as_rate else 1
        cell = self.values[measure.series.name, size]
        return {name: [value / divisor for value in values]
                for name, values in cell.items()}

    def _groups(self, measure: Measure) -> List[str]:
        if measure.series.is_count:
            return []
        groups = ["mtl/ofi", RAW_TCP] if self.path == "ofi" else [BEST]
        return groups + [measure.also_against] if measure.also_against else groups

    def _rivals(self, measure: Measure, size: int,
                group: str) -> Dict[str, List[float]]:
        if group == BY_HAND:
            cell = self.values.get((HAND_PACKED.name, size), {})
            return {name: cell[name] for name in cell if name == WEFT}
        return {name: values for name, values
                in self._figures(measure, size).items() if belongs(name, group)}

    def _ratios(self, measure: Measure, group: str) -> List[Ratio]:
        ratios = []
        best = min if measure.series.less_is_better else max
        for size in self._sizes(measure):
            ours = self._figures(measure, size).get(WEFT)
            medians = {name: statistics.median(values) for name, values
                       in self._rivals(measure, size, group).items()}
            if ours and medians:
                peer = best(medians, key=medians.__getitem__)
                ratios.append(Ratio(size, peer,
                                    statistics.median(ours) / medians[peer]))
        return ratios

    def _rows(self, measure: Measure) -> Iterator[str]:
        if measure.is_sweep:
            yield (f"{measure.name}: {measure.title} from "
                   f"{size_text(measure.smallest)} to "
                   f"{size_text(measure.largest)}")
            return
        yield f"{measure.name}: {measure.title}, {measure.unit}"
        for name, values in self._figures(measure, measure.smallest).items():
            yield (f"  {name:<8}{figure(statistics.median(values)):>9}  "
                   f"({figure(min(values))} to {figure(max(values))})")

    def lines(self) -> Iterator[str]:
        for measure in filter(self._sizes, self.measures):
            yield from self._rows(measure)
            groups = [(group, self._ratios(measure, group))
                      for group in self._groups(measure)]
            for group, ratios in groups:
                if ratios:
                    yield ratio_line(measure, group, ratios)
            if groups and not any(ratios for _, ratios in groups):
                yield "  no ratio: it takes figures of weft and of a peer"

    def _median_rows(self) -> Iterator[Sequence[object]]:
        for measure in self.measures:
            for size in self._sizes(measure):
                for name, values in self._figures(measure, size).items():
                    yield (measure.name, size, name, len(values),
                           f"{statistics.median(values):.6g}",
                           f"{min(values):.6g}", f"{max(values):.6g}",
                           measure.unit)

    def write_tables(self, stem: str) -> List[str]:
        names = [f"{stem}-{kind}.csv"
                 for kind in ("samples", "medians", "ratios")]
        units = {each.series.name: each.series.unit for each in self.measures}
        write_csv(names[0], "series bytes transport round value unit",
                  ((*sample, units[sample.series]) for sample in self.samples))
        write_csv(names[1],
                  "measure bytes transport rounds median least most unit",
                  self._median_rows())
        write_csv(names[2], "measure bytes against peer ratio",
                  ((measure.name, size, group, peer, f"{value:.4f}")
                   for measure in self.measures
                   for group in self._groups(measure)
                   for size, peer, value in self._ratios(measure, group)))
        return names

    def _panel(self, measure: Measure) -> Iterator[str]:
        sizes = self._sizes(measure)
        curves = []
        for index, name in enumerate(self.transports):
            rows = [(size, self._figures(measure, size).get(name))
                    for size in sizes]
            points = [f"{size} {statistics.median(values):g} {min(values):g} "
                      f"{max(values):g}" for size, values in rows if values]
            if points:
                block = f"${measure.series.name}{index}"
                yield from (f"{block} << END", *points, "END")
                curves.append(f"{block} with yerrorlines linetype {index + 1} "
                              f"pointtype 7 pointsize 0.4 title '{name}'")
        yield f"set ylabel '{measure.title} ({measure.unit})'"
        yield f"set xrange [{sizes[0] / 2}:{sizes[-1] * 2}]"
        yield "set xtics ({})".format(", ".join(
            f"'{size_text(size)}' {size}" for size in sizes[::4]))
        yield "plot " + ", ".join(curves)

    def write_script(self, stem: str, title: str) -> bool:
        """Write STEM.gp, if there is anything to plot against size."""
        panels = [each for each in self.measures if each.is_sweep
                  and each.series in (LATENCY, BW) and self._sizes(each)]
        if not panels:
            return False
        quoted = title.replace("'", "''")
        lines = [f"set terminal svg size {600 * len(panels)},450 noenhanced "
                 "background 'white'",
                 f"set output '{os.path.basename(stem)}.svg'",
                 "set logscale xy", "set grid", "set key top left",
                 "set bars 0", "set xlabel 'message size'",
                 f"set multiplot layout 1,{len(panels)} title '{quoted}'"]
        for measure in panels:
            lines += self._panel(measure)
        with open(stem + ".gp", "w") as file:
            file.write("\n".join(lines + ["unset multiplot", ""]))
        return True


def draw(stem: str) -> str:
    """Turn STEM.gp into STEM.svg, and say what came of it."""
    folder, script = os.path.split(stem + ".gp")
    if not shutil.which("gnuplot"):
        return (f"no plot, since gnuplot is not installed; to draw it, run "
                f"'gnuplot {script}' in {folder}")
    result = subprocess.run(["gnuplot", script], cwd=folder,
                            stdin=subprocess.DEVNULL, stderr=subprocess.PIPE,
                            encoding="utf-8", errors="replace")
    if result.returncode:
        raise Failure(f"gnuplot failed on {stem}.gp: "
                      + first_words(result.stderr))
    return f"wrote {stem}.svg"
