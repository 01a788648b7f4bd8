"""The emulator's verdict on each snippet of the language table, against Python's value and Numba's compiler."""

import contextlib
import io
import itertools
import math
import traceback
import warnings
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from language_table import GAPS, INSTEAD, TABLE, THREADS, arguments, define
from numba import cuda

import fa_course as fa
from fa_course.emulator.arguments import kind_of
from fa_course.emulator.translate.registry import RULES
from fa_course.emulator.translate.statements import translate_kernel

GROUPS = pytest.mark.parametrize("group", TABLE)
BATCH = 25  # expressions that are compiled together
DEEPEST = 10  # compilations within one another


class Verdict(NamedTuple):
    outcome: str  # "runs", "wont_compile" or "refused"
    detail: str  # the result's type, or the message
    values: np.ndarray | None = None


def judge(function):
    on_device = cuda.jit(device=True)(function)

    @cuda.jit
    def kernel(out, args):
        t = cuda.grid(1)
        out[t] = on_device(t, *args)

    out, args = np.zeros(THREADS, complex), tuple(arguments().values())
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            found = [w for w in fa.trace(kernel)[1, THREADS](out, args).warnings if w.kind == "wont_compile"]
    except fa.KernelError as error:
        return Verdict("refused" if error.kind == "unsupported" else error.kind, error.message)
    if found:
        assert found[0].fix
        return Verdict("wont_compile", found[0].message, out)
    program, _ = translate_kernel(kernel.py_func, (kind_of("out", out, {}), kind_of("args", args, {})), False)
    return Verdict("runs", next(str(f.result) for key, f in program.functions.items() if key[0] is function), out)


def functions(snippets, device=lambda function: cuda.jit(device=True)(function)):
    scope = define(snippets, device)
    return [scope[f"snippet{number}"] for number in range(len(snippets))]


@cache
def verdicts(group):
    snippets = [row.partition(" => ")[0] for row in TABLE[group]]
    return dict(zip(snippets, map(judge, functions(snippets)), strict=True))


def gap(snippet):
    return next((name for part, name in GAPS.items() if part in snippet), None)


def in_python(function, t):
    try:
        with contextlib.redirect_stdout(io.StringIO()), np.errstate(all="ignore"):
            return complex(function(t, **arguments()))
    except ValueError as error:
        assert "domain" in str(error) or "expected a" in str(error)
        return math.nan


@GROUPS
def test_what_runs_has_pythons_value(group):
    rows = [row.partition(" => ") for row in TABLE[group]]
    twins = {snippet: twin or INSTEAD.get(snippet, snippet) for snippet, _, twin in rows if twin != "?"}
    wrong = []
    for snippet, function in zip(twins, functions(list(twins.values()), lambda function: function), strict=True):
        outcome, detail, values = verdicts(group)[snippet]
        if values is not None:
            expected = [in_python(function, t) for t in range(THREADS)]
            tolerance = 1e-3 if "h[" in snippet or "16" in snippet or "(b[t])" in snippet else 1e-6
            if not np.allclose(values, expected, tolerance, 0, equal_nan=True):
                wrong.append(f"{snippet}: {values}, not {expected}")
        elif outcome != "refused" or (gap(snippet) or "") not in detail:
            wrong.append(f"{snippet}: {outcome}: {detail}")
    assert not wrong, "\n".join(wrong)


def test_every_gap_is_one():
    refused = [snippet for group in TABLE for snippet, v in verdicts(group).items() if v.outcome == "refused"]
    assert [part for part in GAPS if not any(part in snippet for snippet in refused)] == []


def limited(compile_extra):
    """Numba compiles `np.random.rand()` within itself without end. Left to reach Python's recursion limit, that can
    kill a generator of Numba's, after which it compiles nothing."""
    running = []

    def nested(*args, **keywords):
        if len(running) == DEEPEST:
            raise OverflowError("Numba's compilations nest without end")
        running.append(None)
        try:
            return compile_extra(*args, **keywords)
        finally:
            running.pop()

    return nested


def compiled_type(function):
    """What a snippet returns by Numba's typing, once it has been lowered; None if Numba refuses it."""
    from numba.cuda import compiler, types
    from numba.cuda.typing.typeof import typeof

    target = SimpleNamespace(compute_capability=(9, 0))
    signature = (types.int64, *map(typeof, arguments().values()))
    try:
        with (
            mock.patch("numba.cuda.dispatcher.get_current_device", lambda: target),
            mock.patch.object(compiler, "compile_extra", limited(compiler.compile_extra)),
            warnings.catch_warnings(action="ignore"),
        ):
            result = compiler.compile_cuda(function, None, signature, cc=target.compute_capability)
    except RecursionError:  # no later verdict could be trusted
        raise
    except Exception:  # Numba has many kinds
        print(f"{function.__name__}: {traceback.format_exc(-3)[-700:]}")  # shown if the test fails
        return None
    needs_c = any("nocopy_reshape" in f.name for module in result.library.modules for f in module.functions)
    return None if needs_c else result.signature.return_type


@pytest.mark.compiler
@GROUPS
def test_the_compiler_has_the_same_verdicts_and_types(group):
    from numba.cuda.types import unliteral

    ours = {s: v.detail if v.outcome == "runs" else None for s, v in verdicts(group).items() if not gap(s)}
    plain, theirs = [s for s in ours if ours[s] and "return" not in s], {}
    batches = [plain[first : first + BATCH] for first in range(0, len(plain), BATCH)]
    for batch, function in zip(batches, functions([f"({'), ('.join(b)})," for b in batches]), strict=True):
        theirs |= zip(batch, compiled_type(function) or (), strict=False)
    rest = [snippet for snippet in ours if snippet not in theirs]
    theirs |= zip(rest, map(compiled_type, functions(rest)), strict=True)
    theirs = {snippet: None if kind is None else str(unliteral(kind)) for snippet, kind in theirs.items()}
    assert {s: f"{ours[s]} here, {theirs[s]} in Numba" for s in ours if ours[s] != theirs[s]} == {}


ODD = ["t", "p", "p < 1", "h[t]", "c[t]", "a", "(t, p)", "()", "None", "'text'", "float32", "range(k)"]


@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_no_call_crashes_the_emulator(count):
    """Every function that it knows, with arguments of every sort: the verdict may be anything but another error."""
    names = [name for name in sorted(RULES) if not name.startswith(("hardware", "broadcast", "cuda.random"))]
    mixes = itertools.cycle(itertools.product(ODD, repeat=count))
    step = [1, 7, 29, 173][count]  # shares no factor with the number of mixes, so that each comes up
    calls = [
        f"{name}({', '.join(next(itertools.islice(mixes, step - 1, None)))})" for name in names * (1 + 2 * bool(count))
    ]
    crashes = []
    for call, function in zip(calls, functions([f"{call}\nreturn 0" for call in calls]), strict=True):
        try:
            judge(function)
        except Exception as error:
            crashes.append(f"{call}: {error!r}")
    assert not crashes, "\n".join(crashes)
