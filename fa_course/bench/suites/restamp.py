"""`fa-course bench --restamp`: keep the recorded times and reports whose source has changed and whose kernels have not.

Each stale record's case is planned in two trees: the working one, and the newest commit in which that record was fresh.
Kernels that differ in their source or flags are compiled in both, with the one installed toolkit.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import fa_course
from fa_course import ops
from fa_course.bench.demos import gpt2
from fa_course.bench.results import storage
from fa_course.bench.results.rows import Measurement
from fa_course.hardware import Device
from fa_course.outline import digest
from fa_course.paths import data_dir, write_atomically
from fa_course.reports import recorded as reports
from fa_course.runtime import compiler

from . import recorded
from .recorded import Subject

PACKAGE = Path(fa_course.__file__).resolve().parent
ROOT = PACKAGE.parent
PROBE = Path(__file__).with_name("restamp_probe.py")


@dataclass(frozen=True)
class Record:
    """A recorded time or compiler's report. `identity` stays the same from commit to commit, as the stamp changes."""

    identity: str
    subject: Subject
    stamp: str | None
    timed: bool
    case: str  # in words
    job: str  # what the probe plans for it, as JSON


def restamp(ladders: Sequence[str], folder: Path | None, say: Callable[[str], object]) -> dict[Record, str]:
    """Restamp what is stale in some ladders' files. Returns what changed for each stale record: "" if nothing did."""
    folders = [(folder or data_dir() / "results").resolve(), data_dir() / "reports"]
    if not (ROOT / ".git").exists():
        raise RuntimeError(f"--restamp needs the commit that recorded the results, and {ROOT} is no git checkout")
    if not folders[0].is_relative_to(ROOT):
        raise ValueError(f"--restamp finds the commit through git, so --folder must be inside {ROOT}")
    if reason := compiler.unavailable_reason():
        raise RuntimeError(f"--restamp compiles kernels, and cannot: {reason}")
    paths, now = [one.relative_to(ROOT) for one in folders], cache(recorded.stamp_of)
    stale = [record for record in _records(ROOT, paths, ladders) if record.stamp != now(record.subject)]
    changes = {record: "no commit has it together with the code that it was recorded for" for record in stale}
    changes |= {record: "the step is gone" for record in stale if now(record.subject) is None}
    pending, earlier = [record for record in stale if now(record.subject)], recorded.read_earlier()

    for commit in _git("log", "--format=%h", "--", *paths).decode().split():
        if not pending:
            break
        with tempfile.TemporaryDirectory() as temporary:
            tree = _check_out(commit, Path(temporary))
            then = {record.identity: record for record in _records(tree, paths, ladders)}
            pending = [record for record in pending if record.identity in then]
            # A step's other records too: its old stamp is as good as the new only if they all agree.
            subjects = {record.subject for record in pending}
            found = _compare([record for record in then.values() if record.subject in subjects], tree, commit, say)
        settled = [record for record in pending if then[record.identity] in found]
        changes |= {record: found[then[record.identity]] for record in settled}
        pending = [record for record in pending if then[record.identity] not in found]
        for subject in {record.subject for record in settled}:
            verdicts = {record: change for record, change in found.items() if record.subject == subject}
            stamps = {record.stamp for record in (*verdicts, *settled) if record.subject == subject}
            _remember(earlier, stamps, now(subject), verdicts)

    if same := {record.identity: now(record.subject) for record, change in changes.items() if not change}:
        lines = (f"{json.dumps(stamp)}: {json.dumps(earlier[stamp])}" for stamp in sorted(earlier))
        write_atomically(recorded.earlier_path(), "{\n" + ",\n".join(lines) + "\n}\n")
        _write(same, folders[0], ladders)
    return changes


def _git(*arguments: Any) -> bytes:
    done = subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def _check_out(commit: str, tree: Path) -> Path:
    with zipfile.ZipFile(io.BytesIO(_git("archive", "--format=zip", commit))) as archive:
        archive.extractall(tree)
    return tree


def _records(tree: Path, paths: Sequence[Path], ladders: Sequence[str]) -> Iterator[Record]:
    for ladder in ladders:
        path = recorded.path_of(ladder, tree / paths[0])
        for row in storage.load(path) if path.exists() else ():
            if subject := recorded.subject_of(row):
                case = gpt2.attention_case(row) if row.ladder == recorded.GPT2 else ops.Case(row.shape, row.options)
                words, job = _job(subject, case, row.precision, recorded.device_of(row))
                yield Record(_row_identity(row), subject, row.code_hash, True, words, job)
    for step in _steps(ladders):
        entries, subject = reports.read_file(tree / paths[1] / reports.path_of(step).name), (step.ladder, step.name)
        for key, variant in {variant.key: variant for variant in reports.variants(step)}.items():
            if entry := entries.get(key):
                words, job = _job(subject, variant.case, variant.precision, variant.device)
                yield Record(_report_identity(step, key, entry), subject, entry["hash"], False, words, job)


def _steps(ladders: Sequence[str]) -> list[Any]:
    return [step for name in ladders if name != recorded.DEMOS for step in ops.operation(name).steps.values()]


def _row_identity(row: Measurement) -> str:
    return digest([row.ladder, row.name, row.shape, row.precision, sorted(row.options.items()), row.rounds])


def _report_identity(step: Any, key: str, entry: dict[str, Any]) -> str:
    return digest([step.ladder, step.name, key, entry["kernels"]])


def _job(subject: Subject, case: ops.Case, precision: str, device: Device) -> tuple[str, str]:
    job = {"shape": case.shape, "options": dict(case.options), "precision": precision, "device": asdict(device)}
    options = "".join(f" {name}={value}" for name, value in case.options.items())
    words = f"{device.architecture} {precision} {case.shape}{options}"
    return words, json.dumps(job | {"ladder": subject[0], "step": subject[1]})


def _probe(tree: Path, jobs: Iterable[str], to_compile: dict[str, list[int]]) -> dict[str, dict[str, Any]]:
    """What the package in a tree launches for each job."""
    if not (jobs := list(dict.fromkeys(jobs))):
        return {}
    request = json.dumps([json.loads(job) | {"compile": to_compile.get(job, [])} for job in jobs]).encode()
    path = os.pathsep.join(filter(None, [str(tree), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "FA_COURSE_BACKEND": "emulator"}
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "answers.json"
        command = [sys.executable, "-P", str(PROBE), str(tree), str(output)]
        done = subprocess.run(command, input=request, env=environment, capture_output=True, check=False)
        if done.returncode:
            raise RuntimeError(f"Cannot plan with the package in {tree}:\n{done.stderr.decode(errors='replace')}")
        return dict(zip(jobs, json.loads(output.read_bytes()), strict=True))


def _compare(records: list[Record], tree: Path, commit: str, say: Callable[[str], object]) -> dict[Record, str]:
    """What has changed since a commit, for those of its records that were fresh in it."""
    old = _probe(tree, (record.job for record in records), {})
    records = [record for record in records if old[record.job].get("stamp", record.stamp) == record.stamp]
    new = _probe(ROOT, (record.job for record in records), {})
    to_compile, kernels = {}, set()
    for job in new:
        if _change(old[job], new[job]) == "machine code":
            sides = ([launch["kernel"] for launch in side[job]["launches"]] for side in (old, new))
            pairs = list(zip(*sides, strict=True))
            to_compile[job] = [number for number, (a, b) in enumerate(pairs) if a != b]
            kernels |= {pairs[number] for number in to_compile[job]}
    if new:
        say(f"Comparing {len(new)} cases with commit {commit}: {len(kernels)} kernels differ in source or flags.")
    with ThreadPoolExecutor() as pool:
        before, after = pool.map(lambda side: _probe(side, to_compile, to_compile), (tree, ROOT))
    old, new = old | before, new | after
    return {record: _change(old[record.job], new[record.job]) for record in records}


def _change(old: dict[str, Any], new: dict[str, Any]) -> str:
    for side, answer in (("now", new), ("in the recorded commit", old)):
        if "error" in answer:
            return f"it fails {side} ({answer['error']})"
    if len(old["launches"]) != len(new["launches"]):
        return "number of launches"
    pairs = list(zip(old["launches"], new["launches"], strict=True))
    differing = list(dict.fromkeys(part for a, b in pairs for part in a if a[part] != b[part]))
    return "machine code" if differing == ["kernel"] else ", ".join(part for part in differing if part != "kernel")


def _remember(earlier: recorded.Earlier, stamps: set[Any], now: str | None, verdicts: dict[Record, str]) -> None:
    """Note that some stamps stand for today's code, so that results which users saved with them stay fresh."""
    changed = [record for record, change in verdicts.items() if change]
    if len(changed) == len(verdicts) or any(record.timed for record in changed):
        return
    unlike = {tuple(json.loads(record.job)["device"]["compute_capability"]) for record in changed}
    before = {stamp: entry["except"] for stamp, entry in earlier.items() if entry["now"] in stamps}
    before |= dict.fromkeys(stamps, ())
    for stamp, exceptions in before.items():
        earlier[stamp] = {"now": now, "except": sorted(unlike | set(map(tuple, exceptions)))}
    earlier.pop(now or "", None)


def _write(stamps: dict[str, str | None], folder: Path, ladders: Sequence[str]) -> None:
    for path in filter(Path.exists, (recorded.path_of(ladder, folder) for ladder in ladders)):
        results = storage.load(path)
        if any(_row_identity(row) in stamps for row in results):
            rows = (replace(row, code_hash=stamps.get(_row_identity(row), row.code_hash)) for row in results)
            replace(results, measurements=tuple(rows)).save(path)
    for step in _steps(ladders):
        entries, variants = reports.read(step), {variant.key: variant for variant in reports.variants(step)}
        same = {key: stamps[name] for key in entries if (name := _report_identity(step, key, entries[key])) in stamps}
        for key, stamp in same.items():
            entries[key] |= {"hash": stamp, "sizes": reports.sizes_of(variants[key])}
        if same:
            reports.write(step, entries)
