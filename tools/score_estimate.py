"""Holds `fa.estimate` against the H100's times. It needs no GPU and no compiler.

    python tools/score_estimate.py            renews data/estimate/scores.json, and docs/estimate.md's figures and plot
    python tools/score_estimate.py recorded   prints each estimate of one set beside its time, and writes nothing

The sets are the course's recorded steps, and those of tools/learner_kernels. The first run takes some ten minutes of
one core. Later ones estimate only the steps that have changed.
"""

import argparse
import itertools
import json
import re
import statistics
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import learner_kernels
import numpy as np

import fa_course as fa
from fa_course import ops
from fa_course.bench.results.rows import Measurement
from fa_course.bench.results.tables import problem
from fa_course.bench.suites import recorded
from fa_course.estimator.accuracy import SCORES
from fa_course.estimator.gpus import gpu_for
from fa_course.paths import data_dir
from fa_course.show.output import new_figure, styled
from fa_course.show.style import MUTED, SERIES

DOCS = Path(__file__).parent.parent / "docs"
APART = 1.3  # times that differ by this factor make a pair
TITLES = {"recorded": "the course's recorded steps"} | {
    name: f"learner-style kernels, {name} set" for name in learner_kernels.SETS
}


class Point(NamedTuple):
    family: str  # kernels that solve one problem
    name: str
    measured: float
    estimated: float
    bottleneck: str

    @property
    def error(self) -> float:
        return max(self.estimated / self.measured, self.measured / self.estimated)


def recorded_rows() -> list[Measurement]:
    """Each step's fresh times on the H100, once. A row of `auto` counts for the step that it ran."""
    rows = (row for ladder in ops.operations() for row in recorded.read(ladder).filter(kind="step", stale=False))
    on_h100 = (row for row in rows if row.environment and row.environment.gpu == gpu_for(None).name)
    return list({(row.ladder, row.step or row.name, row.precision, row.case): row for row in on_h100}.values())


def of_row(row: Measurement) -> Point | str:
    name, family = row.step or row.name, f"{row.ladder} {problem(row)} {row.precision}"
    try:
        with warnings.catch_warnings(action="ignore"):
            found = fa.estimate(fa.step(row.ladder, name), shape=row.shape, precision=row.precision, **row.options)
    except fa.CannotEstimate as error:
        return f"{family} {name}: {error}"
    return Point(family, name, row.ms, found.ms, found.bottleneck)


def of_learners(title: str) -> Iterator[Point | str]:
    times = learner_kernels.read_times()[title]["ms"]
    for variant in learner_kernels.variants(title):
        try:
            found = fa.estimate(variant.kernel)[variant.grid, variant.block](*variant.args)
        except fa.CannotEstimate as error:
            yield f"{variant.key}: {error}"
            continue
        yield Point(variant.family, variant.name, times[variant.key], found.ms, found.bottleneck)


def pairs(points: Sequence[Point]) -> list[tuple[Point, Point]]:
    """The faster and the slower of each two in a family whose times are clearly apart."""
    everyone = itertools.permutations(points, 2)
    return [(a, b) for a, b in everyone if a.family == b.family and b.measured >= APART * a.measured]


def score(found: Sequence[Point | str]) -> dict[str, Any]:
    points = [point for point in found if isinstance(point, Point)]
    errors, apart = [point.error for point in points], pairs(points)
    return {
        "times": len(points),
        "refused": len(found) - len(points),
        "median": round(statistics.median(errors), 3),
        "ninth_decile": round(float(np.quantile(errors, 0.9)), 3),
        "within_2x": round(statistics.fmean(error <= 2 for error in errors), 4),
        "worst": round(max(errors), 3),
        "pairs": len(apart),
        "in_order": sum(a.estimated < b.estimated for a, b in apart),
    }


def table(scores: dict[str, dict[str, Any]]) -> str:
    lines = [
        "| set | times | refused | median error | within 2x | worst | pairs in the right order |",
        "| --- " * 7 + "|",
    ]
    for title, s in scores.items():
        cells = (
            TITLES[title],
            s["times"],
            s["refused"],
            f"{s['median']:.2f}x",
            f"{s['within_2x']:.1%}",
            f"{s['worst']:.1f}x",
        )
        order = f"{s['in_order']} of {s['pairs']} ({s['in_order'] / s['pairs']:.1%})"
        lines.append(f"| {' | '.join(map(str, cells))} | {order} |")
    return "\n".join(lines)


@styled()
def plot(sets: dict[str, list[Point]], path: Path) -> None:
    canvas = new_figure(f"Estimated against measured times on {gpu_for(None).name}", 5.2)
    ax = canvas.add_subplot(xscale="log", yscale="log", xlabel="measured (ms)", ylabel="estimated (ms)")
    times = [point.measured for points in sets.values() for point in points]
    ends = np.array([min(times) / 2, max(times) * 2])
    ax.fill_between(ends, ends / 2, ends * 2, color="#eeeeee", label="within 2x")
    ax.plot(ends, ends, color=MUTED, linewidth=0.8)
    for (title, points), shade, marker, size in zip(sets.items(), SERIES, "o^s", (9, 22, 18), strict=False):
        xs, ys = zip(*((point.measured, point.estimated) for point in points), strict=True)
        ax.scatter(
            xs, ys, size, marker=marker, facecolors="none", edgecolors=shade, linewidths=0.8, label=TITLES[title]
        )
    ax.set(xlim=ends, ylim=ends)
    ax.legend(loc="upper left")
    canvas.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", nargs="?", choices=["recorded", *learner_kernels.read_times()])
    parser.add_argument("--processes", type=int, default=2)
    arguments = parser.parse_args()
    sets, scores = {}, {}
    for title in [arguments.set] if arguments.set else ["recorded", *learner_kernels.read_times()]:
        with ProcessPoolExecutor(arguments.processes) as pool:
            found = list(pool.map(of_row, recorded_rows(), chunksize=8) if title == "recorded" else of_learners(title))
        sets[title], scores[title] = [point for point in found if isinstance(point, Point)], score(found)
        for refusal in (point for point in found if isinstance(point, str)):
            print("refused:", refusal)
    if arguments.set:
        for p in sets[arguments.set]:
            print(f"{p.estimated / p.measured:5.2f}x of {p.measured:<9.4g} ms  {p.family}  {p.name}: {p.bottleneck}")
        for a, b in pairs(sets[arguments.set]):
            if a.estimated >= b.estimated:
                print(f"out of order: {a.family}: {a.name} is {b.measured / a.measured:.2f}x as fast as {b.name}")
    else:
        (data_dir() / "estimate" / SCORES).write_text(json.dumps(scores, indent=1) + "\n")
        plot(sets, DOCS / "estimate.png")
        page = DOCS / "estimate.md"
        page.write_text(
            re.sub(r"^\| set \|.*\n(\|.*\n)*", table(scores) + "\n", page.read_text("utf-8"), flags=re.M), "utf-8"
        )
    print(table(scores))


if __name__ == "__main__":
    main()
