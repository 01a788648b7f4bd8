"""Run the kernel tests that ship inside numba-cuda on the emulator, through `fa.emulate_cuda`, and sort the outcomes.

    python tools/numba_tests.py                  all of them; prints the table for docs/emulator.md
    python tools/numba_tests.py test_math ...    some files, or tests as FILE.py::CLASS::TEST
    python tools/numba_tests.py --failed         those that crashed, were wrong or ran out of time last time
    python tools/numba_tests.py --list refused   runs nothing: lists the tests with that outcome, by cause

Outcomes are kept in the course's cache, so a partial run updates the table. The exit status is 1 if any test crashed,
was wrong or ran out of time.
"""

import argparse
import importlib.metadata
import json
import os
import re
import subprocess
import sys
import tempfile
import traceback
from collections import Counter, defaultdict
from contextlib import chdir
from functools import partial, partialmethod
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
from numba import cuda

import fa_course as fa
from fa_course.paths import cache_dir
from fa_course.virtual_gpu.ufuncs import exec_with_source

TESTS = Path(cuda.__file__).parent / "tests"
FOLDERS = ("cudapy", "doc_examples")  # the others test the driver, the simulator and the compiler's runtime

# From the best to the worst. A test with several parts gets the worst of theirs.
OUTCOMES = {
    "skipped": "skipped by numba-cuda itself",
    "aside": "not about running a kernel",
    "right": "right",
    "warned": "given a `wont_compile` warning, where the test expects Numba's error",
    "inspects": "refused by name on asking for compiled code, such as PTX",
    "stopped": "stopped by a check, such as for a race or an index out of bounds",
    "refused": "refused by name, for anything else",
    "slow": "out of time",
    "crashed": "crashed",
    "wrong": "wrong in silence",
}
FAILURES = ("slow", "crashed", "wrong")

# Not about running a kernel: a test that passes with no launch, and those named here.
# These files test the compiler's passes, its output or its cache on disk, and are not run.
COMPILER_FILES = (
    "analysis byteflow caching compiler copy_propagate debuginfo debuginfo_types flow_control inspect ir ir_utils "
    "lineinfo tracing typeconv typeinfer"
).split()
# These need a GPU in another process, and are not run.
OTHER_PROCESSES = r"test_(ipc|multiprocessing)\.py|test_spawn_concurrent|test_func1_isolated"
# These are run, and set aside only if they fail. Each pattern is looked for in the test's name.
ASIDE = {
    r"TestDebugOutput::test_dump": "reads the compiler's dumps",
    r"launch_config_(sensitive|args|available)|capture_compile_config": "hooks into the compiler",
    r"inefficient_launch_configuration|warn_on_host_array": "expects Numba's advice on speed",
    r"TestIntrinsic::test_docstring": "checks the name of the test's own module",
}
OTHER_WORDS = r"not found in|Regex didn't match|does not match"  # how unittest says that a message differs


def sort_error(error: BaseException, warned: bool, raised: list[fa.KernelError]) -> tuple[str, str]:
    """The outcome of a test that failed, and its cause. `raised` holds the errors of its launches."""
    if isinstance(error, fa.KernelError):
        return sort_refusal(f"{error.kind}: {error.message}")
    if isinstance(error, pytest.fail.Exception) and "Timeout" in str(error):
        return "slow", "out of time"
    if isinstance(error, pytest.fail.Exception) and str(error) == "Unexpected success":
        return "right", "passes, where Numba has a known bug"
    if in_child := re.search(r"errors\.KernelError: (.*)", f"{error}\n{getattr(error, 'stderr', '')}"):
        return sort_refusal(in_child[1])
    frames = traceback.extract_tb(error.__traceback__)
    place = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}"
    cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]} ({place})"
    in_emulator = any(f"fa_course{os.sep}emulator" in frame.filename for frame in frames)
    if not isinstance(error, AssertionError | pytest.fail.Exception) or in_emulator or "process failed" in cause:
        return "crashed", cause
    if raised and re.search(OTHER_WORDS, str(error)):  # it expected an error, but in Numba's words
        return sort_error(raised[-1], warned, [])
    return "warned" if warned and re.search("not raised|DID NOT RAISE", cause) else "wrong", cause


def sort_refusal(cause: str) -> tuple[str, str]:
    if not cause.startswith("unsupported"):
        return "stopped", cause
    return "inspects" if re.search(r"has no `(kernel|CompiledKernel)\.", cause) else "refused", cause


def exec_keeping_source(source: Any, *scopes: Any, real: Any = exec, **options: Any) -> None:
    """Some tests write their kernels as text. The emulator would refuse them all for want of a source."""
    caller = sys._getframe(1)
    scopes = scopes or (caller.f_globals, caller.f_locals)
    if isinstance(source, str) and Path(caller.f_code.co_filename).is_relative_to(TESTS):
        exec_with_source(source, *scopes)
    else:
        real(source, *scopes, **options)


class Sorter:
    """A pytest plugin that writes a line of JSON for each test as it ends."""

    def __init__(self, log: Path) -> None:
        self.log = log
        self.session = fa.emulate_cuda()
        self.found: list[tuple[str, str]] = []
        self.raised: list[fa.KernelError] = []
        self.launched = False
        self.session.run = partial(self.watch, self.session.run)

    def watch(self, launch: Any, *args: Any) -> None:
        self.launched = True
        try:
            launch(*args)
        except fa.KernelError as error:
            self.raised.append(error)
            raise

    @staticmethod
    def start_child(child: Any, sorter: "Sorter", start: Any, command: Any, *args: Any, **options: Any) -> None:
        """Turn the emulator on in a Python that a test starts."""
        if isinstance(command, list) and command[:2] == [sys.executable, "-c"]:
            sorter.launched = True
            command = [*command[:2], f"import fa_course; fa_course.emulate_cuda()\n{command[2]}", *command[3:]]
        start(child, command, *args, **options)

    @pytest.fixture(scope="class")
    def initialize_from_pytest_config(self) -> None:
        """numba-cuda's tests ask for this, and its wheel lacks it."""

    def note(self, name: str, outcome: str, cause: str) -> None:
        with self.log.open("a", encoding="utf-8") as file:
            print(json.dumps([name, outcome, cause]), file=file)

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.note(report.nodeid, "crashed", f"on import: {str(report.longrepr).splitlines()[-1]}")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Any:
        report = yield
        if call.excinfo is not None and not report.skipped:
            warned = any(warning.kind == "wont_compile" for warning in self.session.warnings)
            self.found.append(sort_error(call.excinfo.value, warned, self.raised))
        elif report.skipped:
            self.found.append(("skipped", str(call.excinfo.value) if call.excinfo else ""))
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: Any) -> Any:
        name = item.nodeid
        if re.search(rf"test_({'|'.join(COMPILER_FILES)})\.py|{OTHER_PROCESSES}", name):
            item.add_marker(pytest.mark.skip)
            self.note(name, "aside", "tests the compiler, or another process")
            return (yield)
        self.found, self.raised, self.session.warnings, self.launched = [], [], [], False
        self.note(name, "crashed", "the process died")  # unless a later line says otherwise
        start = partialmethod(Sorter.start_child, self, subprocess.Popen.__init__)
        with mock.patch.object(subprocess.Popen, "__init__", start):
            result = yield
        if not self.found:
            self.found.append(("right", "") if self.launched else ("aside", "passes with no launch"))
        self.note(name, *max(self.found, key=lambda found: list(OUTCOMES).index(found[0])))
        return result


def run(names: list[str], log: Path, seconds: float) -> None:
    options = (
        f"-q --tb=no --assert=plain --no-summary -W ignore -p no:cacheprovider --timeout={seconds} -c {os.devnull}"
    )
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    with tempfile.TemporaryDirectory() as folder, chdir(folder), mock.patch("builtins.exec", exec_keeping_source):
        paths = [str(TESTS / name) for name in names]
        more = [
            "-p",
            "pytest_timeout",
            f"--rootdir={TESTS}",
            "--continue-on-collection-errors",
            "--import-mode=importlib",
        ]
        pytest.main([*options.split(), *more, *paths], plugins=[Sorter(log)])


def read(log: Path) -> dict[str, tuple[str, str]]:
    """Each test's latest outcome and cause."""
    lines = log.read_text(encoding="utf-8").splitlines() if log.exists() else []
    results = {name: (outcome, cause) for name, outcome, cause in map(json.loads, lines)}
    for name, (outcome, _) in list(results.items()):
        if "::" not in name and any(other.startswith(f"{name}::") for other in results):
            del results[name]  # a file that failed to import, and does so no longer
        elif outcome in FAILURES and (reasons := [why for pattern, why in ASIDE.items() if re.search(pattern, name)]):
            results[name] = "aside", reasons[0]
    return results


def table(results: dict[str, tuple[str, str]]) -> str:
    counts = Counter(outcome for outcome, _ in results.values())
    order = ["right", "inspects", "refused", "stopped", "warned", "crashed", "wrong", "slow", "aside", "skipped"]
    rows = [f"| {OUTCOMES[outcome]} | {counts[outcome]:,} |" for outcome in order]
    heading = f"| outcome, of {len(results):,} tests in numba-cuda {importlib.metadata.version('numba-cuda')} | tests |"
    return "\n".join([heading, "| --- | --- |", *rows])


def listing(results: dict[str, tuple[str, str]], outcomes: list[str]) -> str:
    by_cause = defaultdict(list)
    for name, (outcome, cause) in results.items():
        if outcome in outcomes:
            by_cause[f"{outcome}: {cause}"].append(name)
    return "\n".join(f"{len(names):3} {cause}\n      {names[0]}" for cause, names in sorted(by_cause.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="files or tests; default: all")
    parser.add_argument("--failed", action="store_true", help="only the tests that failed last time")
    parser.add_argument("--again", nargs="+", choices=OUTCOMES, default=[], help="only the tests with these outcomes")
    parser.add_argument("--list", nargs="+", choices=OUTCOMES, help="list these outcomes' causes, and run nothing")
    parser.add_argument("--seconds", type=float, default=300, help="the time limit of each test")
    parser.add_argument("--log", type=Path, default=cache_dir() / "numba_tests.jsonl", help="where outcomes are kept")
    args = parser.parse_args()
    log, again = args.log.resolve(), [*args.again, *FAILURES * args.failed]
    log.parent.mkdir(parents=True, exist_ok=True)
    if args.list:
        names = []
    elif again:
        names = [name for name, (outcome, _) in read(log).items() if outcome in again]
    elif args.names:
        names = [name if "/" in name else f"cudapy/{name}{'' if '.py' in name else '.py'}" for name in args.names]
    else:
        names = list(FOLDERS)
        log.unlink(missing_ok=True)
    if names:
        run(names, log, args.seconds)
    results = read(log)
    print(listing(results, args.list or list(FAILURES)), table(results), sep="\n\n")
    sys.exit(any(outcome in FAILURES for outcome, _ in results.values()))


if __name__ == "__main__":
    main()
