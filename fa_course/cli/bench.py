"""`fa-course bench`: time steps, show or record the results, and check that the recorded ones are up to date."""

import json
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from fa_course.bench import Results
    from fa_course.bench.suites.selection import Heat


def bench(
    ladder: Annotated[str | None, Argument(help="A ladder, such as attention. By default, each in turn.")] = None,
    steps: Annotated[list[str] | None, Argument(help="Steps of that ladder; auto is the one it would pick.")] = None,
    shape: Annotated[list[str] | None, Option(help="Such as 16,8,1024,64. Repeat it for several.")] = None,
    name: Annotated[str | None, Option(help="One of the ladder's named benchmarks: see --list.")] = None,
    option: Annotated[list[str] | None, Option(help="An option of the function, such as causal=true.")] = None,
    precision: Annotated[str | None, Option(help="fp32, fp16 or bf16. By default, each step's own.")] = None,
    peers: Annotated[bool, Option(help="Time PyTorch too, where it is installed.")] = True,
    json_file: Annotated[Path | None, Option("--json", help="Save the results as JSON; - prints them.")] = None,
    csv_file: Annotated[Path | None, Option("--csv", help="Save the table as CSV; - prints it.")] = None,
    load: Annotated[Path | None, Option(help="Show a saved JSON file, and measure nothing.")] = None,
    list_names: Annotated[bool, Option("--list", help="List the named benchmarks.")] = False,
    record: Annotated[bool, Option("--record", help="Measure into data/results: by default, everything.")] = False,
    update: Annotated[bool, Option("--update", help="Record only the cases with stale or missing rows.")] = False,
    check: Annotated[bool, Option("--check", help="Fail if any recorded result is stale or missing.")] = False,
    restamp: Annotated[bool, Option("--restamp", help="Keep stale rows whose machine code is the same.")] = False,
    folder: Annotated[Path | None, Option(help="Keep recorded results here, and not in data/results.")] = None,
) -> None:
    """Check kernels against float64 and time them. With no GPU, show the recorded times."""
    from fa_course import ops
    from fa_course.bench import Results, load_results
    from fa_course.bench.suites import api
    from fa_course.bench.suites.selection import select

    narrowed = bool(steps or shape or name or option or precision)
    modes = {"--load": load, "--list": list_names, "--check": check, "--update": update, "--restamp": restamp}
    chosen = [flag for flag, given in (modes | {"--record": record and not update}).items() if given]
    if len(chosen) > 1:
        raise ValueError(f"{' and '.join(chosen)} do different things: give one of them")
    if (narrowed and any(modes.values())) or (load and ladder):
        raise ValueError(f"{chosen[0]} takes no {'ladder, ' * bool(load)}steps, shape, name, option or precision")
    if narrowed and ladder is None:
        raise ValueError(f"name the ladder too: one of {', '.join(ops.operations())}")
    outputs = {"--json": json_file, "--csv": csv_file}
    _check_outputs(outputs, chosen[0] if check or restamp or list_names else None)
    ladders = list(ops.operations()) if ladder is None else [ops.operation(ladder).name]

    def heats_of(one: str) -> list["Heat"]:
        names = [part for step in steps for part in step.split(",") if part] if steps else None
        shapes = [_shape(text) for text in shape] if shape else None
        return select(one, names, shapes, name, peers, precision, dict(map(_option, option or ())))

    if list_names:
        return _list(ladders)
    if check:
        return _check(ladders, ladder is None, folder)
    if restamp:
        return _restamp(ladders, ladder is None, folder)
    if load:
        parts = [load_results(load)]
    elif record or update:
        parts = _record(heats_of(ladders[0]) if narrowed else None, ladders, ladder is None, update, peers, folder)
    else:
        parts = [api.run(heats_of(one), folder=folder) for one in ladders]

    results = sum(parts, Results())
    printing = Path("-") in outputs.values()
    for part in parts:
        print(part, *api.unrecorded_advice(part, folder), "", sep="\n", file=sys.stderr if printing else sys.stdout)
    if results or load:  # a run that found nothing does not overwrite a file
        _write(results, json_file, csv_file)
    if not load and (any(row.failed for row in results.missing) or not (results or update)):
        raise typer.Exit(1)


def _shape(text: str) -> tuple[int, ...]:
    sizes = re.split(r"\s*[,xX×]\s*|\s+", text.strip("()[], "))
    if not all(size.isdecimal() for size in sizes):
        raise ValueError(f"--shape is {text!r}: give whole numbers with commas between them, such as 16,8,1024,64")
    return tuple(map(int, sizes))


def _option(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    try:
        return key, json.loads(value.lower()) if equals else True
    except ValueError:
        return key, value


def _check_outputs(outputs: dict[str, Path | None], mode_without_results: str | None) -> None:
    """Refuse a bad output before the measuring, and not after it."""
    for flag, path in outputs.items():
        if path and mode_without_results:
            raise ValueError(f"{mode_without_results} has no results for {flag} to save")
        if path and (path.is_dir() or path.name.startswith("--")):
            raise ValueError(f"{flag} is {path}: give it the name of a file, or - to print")
    if len(set(outputs.values())) == 1 and all(outputs.values()):
        raise ValueError("--json and --csv are the same: give each its own file")


def _write(results: "Results", json_file: Path | None, csv_file: Path | None) -> None:
    from fa_course.bench.results import storage, tables
    from fa_course.paths import write_atomically

    for path, render, mark in ((json_file, storage.as_json, ""), (csv_file, tables.as_csv, storage.UTF8_MARK)):
        if path == Path("-"):
            print(render(results).replace("\r\n", "\n"), end="")
        elif path:
            write_atomically(path, mark + render(results))


def _list(ladders: list[str]) -> None:
    from fa_course import ops

    for operation in map(ops.operation, ladders):
        print(f"{operation.name}: a shape is ({', '.join(operation.shape_names)})")
        for benchmark in operation.benchmarks:
            shapes = list(dict.fromkeys(str(case.shape) for case in benchmark.cases))
            span = ", ".join(shapes) if len(shapes) <= 2 else f"{len(shapes)} shapes, {shapes[0]} to {shapes[-1]}"
            print(f"  {benchmark.name}: {span}\n      {', '.join([*benchmark.steps, *benchmark.peers])}")


def _outdated_demos(folder: Path | None) -> dict[str, str]:
    from fa_course.bench import demos
    from fa_course.bench.suites import recorded

    results = recorded.read(recorded.DEMOS, folder)
    rows = {name: results.filter(ladder=name) for name in demos.DEMOS}
    states = {name: "missing" if not found else "stale" if found.stale else "" for name, found in rows.items()}
    return {name: state for name, state in states.items() if state}


def _check(ladders: list[str], with_demos: bool, folder: Path | None) -> None:
    from fa_course.bench.results import tables
    from fa_course.bench.suites import recorded

    lines = [f"{state}: the demonstration {name}" for name, state in _outdated_demos(folder).items() if with_demos]
    for ladder in ladders:
        groups: dict[str, list[str]] = {}
        for state, row in recorded.outdated(ladder, recorded.read(ladder, folder)):
            groups.setdefault(f"{state}: {ladder} {row.name} ({row.precision})", []).append(tables.problem(row))
        lines += [f"{what} at {at[0]}" + f" and {len(at) - 1} more" * (len(at) > 1) for what, at in groups.items()]
    if lines:
        print(
            *lines,
            "Run `fa-course bench --restamp`, and for what is left `fa-course bench --update` on a GPU.",
            sep="\n",
        )
        raise typer.Exit(1)
    print(f"The recorded results are up to date: {', '.join(ladders)}.")


def _restamp(ladders: list[str], with_demos: bool, folder: Path | None) -> None:
    from fa_course.bench.suites import recorded, restamp

    changes = restamp.restamp(ladders + [recorded.DEMOS] * with_demos, folder, print)
    if not changes:
        return print("Nothing is stale.")
    kinds = {True: ("rows", "`fa-course bench --update` on a GPU"), False: ("reports", "tools/record_reports.py")}
    for timed, (kind, remedy) in kinds.items():
        groups: dict[str, list[str]] = {}
        for record, change in changes.items():
            if record.timed == timed:
                groups.setdefault(change and f"{' '.join(record.subject).strip()}: {change}", []).append(record.case)
        print(f"Restamped {len(groups.pop('', []))} {kind}, whose machine code and launches are the same.")
        if groups:
            print(f"These {kind} changed. Run {remedy}.")
        for what, at in groups.items():
            print(f"  {what}, at {at[0]}" + f" and {len(at) - 1} more" * (len(at) > 1))
    if any(changes.values()):
        raise typer.Exit(1)


def _record(
    heats: list["Heat"] | None, ladders: list[str], with_demos: bool, update: bool, peers: bool, folder: Path | None
) -> list["Results"]:
    from fa_course import ops
    from fa_course.bench import Results, demos
    from fa_course.bench.suites import recorded, recording
    from fa_course.bench.suites.selection import standard_heats, with_predecessors
    from fa_course.hardware import backend, default_device

    if backend() != "gpu":
        raise RuntimeError("Recording takes a GPU, and the emulator is in use: its times are no kernel's speed.")
    if heats is not None:
        heats = [with_predecessors(heat) for heat in heats]
    elif update:
        heats = [heat for ladder in ladders for heat in recording.heats_to_update(ladder, folder)]
    else:
        heats = [heat for ladder in ladders for heat in standard_heats(ops.operation(ladder))]
    gpu = default_device().name
    recording.require_same_gpu(heats, gpu, folder)
    if not peers:
        heats = [heat._replace(entries=tuple(e for e in heat.entries if e.kind != "peer")) for heat in heats]
    there = recorded.read(recorded.DEMOS, folder).environment
    renewed = _outdated_demos(folder) if update and there is not None and there.gpu == gpu else demos.DEMOS
    demo_names = list(renewed) if with_demos else []
    if not heats and not demo_names:
        return [Results(notes=("Nothing is stale or missing.",))]
    rows = Results.of(recording.record(heats, folder, demo_names))
    parts = [rows.filter(kind="demo"), *(rows.filter(ladder=ladder) for ladder in ladders)]
    return [part for part in parts if part or part.missing]
