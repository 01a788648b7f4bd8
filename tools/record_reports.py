"""Record the compiler's reports in data/reports, for machines that cannot compile. It needs no GPU.

    python tools/record_reports.py [LADDER[.STEP] ...] [--force] [--check] [--jobs N]

Every step is compiled at its default shape for sm_90 and sm_75, and attention's also at other head sizes and with a
causal mask. Reports whose step has not changed are kept.
"""

import argparse
import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from rich.progress import track

from fa_course import ops
from fa_course.fingerprint import fingerprint
from fa_course.kernels.step import Step
from fa_course.reports import compiling, recorded
from fa_course.reports.recorded import variants


def record(ladder: str, name: str, key: str) -> dict[str, Any]:
    """Compile one variant. This runs in a process of its own, since Numba compiles one kernel at a time."""
    variant = next(variant for variant in variants(ops.step(ladder, name)) if variant.key == key)
    return recorded.entry_for(variant, compiling.compile_variant(variant))


def chosen_steps(names: list[str]) -> list[Step]:
    steps = []
    for ladder, _, name in (name.partition(".") for name in names or ops.operations()):
        steps += [ops.step(ladder, each) for each in ([name] if name else ops.steps(ladder, every=True))]
    return steps


def fresh_entries(step: Step) -> dict[str, Any]:
    try:
        stored = recorded.read(step)
    except ValueError as error:
        warnings.warn(str(error), stacklevel=1)
        return {}
    return {v.key: stored[v.key] for v in variants(step) if stored.get(v.key, {}).get("hash") == fingerprint(step)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="LADDER[.STEP]")
    parser.add_argument("--force", action="store_true", help="compile fresh reports too")
    parser.add_argument("--check", action="store_true", help="only list stale and missing reports, and fail if any")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 16))
    arguments = parser.parse_args()
    steps = chosen_steps(arguments.names)
    kept = {step: {} if arguments.force else fresh_entries(step) for step in steps}
    needed = list(dict.fromkeys((step, v.key) for step in steps for v in variants(step) if v.key not in kept[step]))
    if arguments.check or not needed:
        print("\n".join(f"{step.ladder}.{step.name} {key}" for step, key in needed) or "Every report is fresh.")
        return int(bool(needed))
    if reason := compiling.unavailable_reason():
        sys.exit(f"Cannot record reports: {reason}")
    failed = 0
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        jobs = [(step, key, pool.submit(record, step.ladder, step.name, key)) for step, key in needed]
        for step, key, job in track(jobs, "Compiling"):
            if error := job.exception():
                failed += 1
                print(f"{step.ladder}.{step.name} {key} failed: {error}", file=sys.stderr)
            else:
                kept[step][key] = job.result()
                recorded.write(step, kept[step])
    print(f"Recorded {len(needed) - failed} reports; {failed} failed.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
