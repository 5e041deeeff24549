# SPDX-License-Identifier: BSD-3-Clause
"""Plot each sweep against size, above weft's ratio to its peers."""
import os
import shutil
import statistics
import subprocess
from typing import Iterator, List

from .measures import BW, EXCHANGE, LATENCY, Measure, size_text
from .report import Report
from .site import Failure, first_words

# Up to this ratio the axis is linear. Beyond, that would flatten all near 1.
LINEAR_RATIOS = 4


def size_axis(sizes: List[int]) -> Iterator[str]:
    yield f"set xrange [{sizes[0] / 2}:{sizes[-1] * 2}]"
    yield "set xtics ({})".format(", ".join(
        f"'{size_text(size)}' {size}" for size in sizes[::4]))


def figures_panel(report: Report, measure: Measure) -> Iterator[str]:
    curves = []
    for index, name in enumerate(report.transports):
        rows = [(size, report.figures(measure, size).get(name))
                for size in report.sizes(measure)]
        points = [f"{size} {statistics.median(values):g} {min(values):g} "
                  f"{max(values):g}" for size, values in rows if values]
        if points:
            block = f"${measure.series.name}{index}"
            yield from (f"{block} << END", *points, "END")
            curves.append(f"{block} with yerrorlines linetype {index + 1} "
                          f"pointtype 7 pointsize 0.4 title '{name}'")
    yield f"set ylabel '{measure.title} ({measure.unit})'"
    yield "set logscale y; set autoscale y; set key top left"
    yield "plot " + ", ".join(curves)


def ratio_panel(report: Report, measure: Measure) -> Iterator[str]:
    curves = ["1 linecolor 'black' dashtype 2 notitle"]
    highest = 1.0
    for index, group in enumerate(report.groups(measure)):
        ratios = report.ratios(measure, group)
        if ratios:
            block = f"${measure.series.name}_ratio{index}"
            yield f"{block} << END"
            yield from (f"{ratio.size} {ratio.value:.4f}" for ratio in ratios)
            yield "END"
            curves.append(f"{block} with linespoints linetype {1 + 6 * index} "
                          f"pointtype 7 pointsize 0.4 title 'over {group}'")
            highest = max(highest, *(ratio.value for ratio in ratios))
    better = "lower" if measure.series.less_is_better else "higher"
    yield f"set ylabel 'ratio of weft ({better} is better)'"
    if highest <= LINEAR_RATIOS:
        yield f"unset logscale y; set yrange [0:{1.25 * highest:g}]"
    else:
        yield f"set logscale y 2; set yrange [*:{1.5 * highest:g}]"
    yield "set key top right"
    yield "plot " + ", ".join(curves)


def write_script(report: Report, stem: str, title: str) -> bool:
    """Write STEM.gp, if there is anything to plot against size."""
    sweeps = [each for each in report.measures if each.is_sweep and
              each.series in (LATENCY, BW, EXCHANGE) and report.sizes(each)]
    if not sweeps:
        return False
    quoted = title.replace("'", "''")
    lines = [f"set terminal svg size {560 * len(sweeps)},720 noenhanced "
             "background 'white'",
             f"set output '{os.path.basename(stem)}.svg'",
             "set logscale x", "set grid", "set bars 0", "set lmargin 11",
             "set xlabel 'message size'",
             f"set multiplot layout 2,{len(sweeps)} columnsfirst "
             f"title '{quoted}'"]
    for measure in sweeps:
        lines += size_axis(report.sizes(measure))
        lines += figures_panel(report, measure)
        lines += ratio_panel(report, measure)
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
