"""A learner's own step, made in a notebook's cell, works wherever a packaged one does."""

import itertools
import linecache
import re

import numpy as np
import pytest
from numba import cuda

import fa_course as fa
from fa_course.kernels.step import Launch

Q, K, V = np.random.default_rng(0).standard_normal((3, 2, 70, 16), np.float32)
NUMBERS = itertools.count()
DOUBLING = """
from numba import cuda
import fa_course as fa
from fa_course.kernels.step import Launch, ceil_div

FACTOR = 2

@cuda.jit(device=True)
def times(value):
    return value * FACTOR

@cuda.jit
def kernel(x, out):
    row, column = cuda.grid(2)
    if row < x.shape[1] and column < x.shape[2]:
        out[0, column, row] = times(x[0, row, column])

def plan(x, out, device):
    return [Launch(kernel, (ceil_div(x.shape[1], 8), ceil_div(x.shape[2], 8)), (8, 8), 0, (x, out))]

mine = fa.step("transpose", "naive").replace(name="mine", plan=plan)
"""


def run_cell(text, scope):
    """As IPython does: a new file name for each run, and one namespace."""
    name = f"<cell {next(NUMBERS)}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    scope.setdefault("__name__", "__main__")
    exec(compile(text, name, "exec"), scope)
    return scope.get("mine")


def copy_of(step, *edits, more=""):
    source = step.source
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    made = f"fa.step({step.ladder!r}, {step.name!r}).replace(name='mine', plan=plan{more})"
    return run_cell(f"{source}\nimport fa_course as fa\nmine = {made}\n", {"banded": banded})


def banded(q, k, v, causal):
    """Causal attention in which a query also sees no key before the 16th."""
    seen = np.tri(q.shape[-2], k.shape[-2], dtype=bool) & (np.arange(k.shape[-2]) < 16)
    k, v = (np.repeat(array, q.shape[-3] // k.shape[-3], axis=-3) for array in (k, v))
    weights = np.exp(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])) * seen
    return weights / weights.sum(-1, keepdims=True) @ v


@pytest.mark.parametrize("ladder", ["attention", "matmul", "softmax", "transpose", "rope", "geglu"])
def test_a_copy_of_a_file_runs_in_each_operation(ladder, any_backend):
    original, operation = fa.step(ladder, fa.steps(ladder)[1]), fa.ops.operation(ladder)
    inputs = operation.make_inputs(operation.check_cases[0])
    function, mine = getattr(fa, ladder), copy_of(original)
    np.testing.assert_array_equal(function(*inputs, step=mine), function(*inputs, step=original.name))
    assert fa.trace_step(mine, *inputs).counts() == fa.trace_step(original, *inputs).counts()
    assert mine.own and mine.earlier is original and mine.source.startswith(original.source)


def test_an_edited_cell_gives_a_new_step_and_leaves_the_old_one(any_backend):
    scope = {}
    first = run_cell(DOUBLING, scope)
    np.testing.assert_array_equal(fa.transpose(Q[0], step=first), 2 * Q[0].T)
    second = run_cell(DOUBLING.replace("FACTOR = 2", "FACTOR = 4"), scope)
    third = run_cell("FACTOR = 8\nmine = mine.parent.replace(name='mine', plan=plan)", scope)
    for step, factor in ((second, 4), (third, 8), (first, 2), ("naive", 1)):
        np.testing.assert_array_equal(fa.transpose(Q[0], step=step), factor * Q[0].T)


def test_a_swap_reaches_device_functions_and_leaves_the_original():
    padded = fa.step("attention", "padded")
    assert fa.trace_step(padded.replace(swap={"PAD": 0}), Q, K, V).bank_conflicts > 0
    assert fa.trace_step(padded, Q, K, V).bank_conflicts == 0

    @cuda.jit(device=True)
    def warp_sum(value):
        return value

    mine = fa.step("attention", "coalesced").replace(swap={"warp_sum": warp_sum})
    assert fa.trace_step(mine, Q, K, V).shuffles == 0 and "def warp_sum" in mine.source
    with pytest.raises(ValueError, match="nothing named 'PADS'"):
        padded.replace(swap={"PADS": 0})


def test_a_kernel_alone_keeps_the_plan():
    @cuda.jit
    def ones(x, out):
        out[0, 0, 0] = 1

    mine = fa.step("transpose", "naive").replace(kernel=ones)
    assert fa.transpose(np.zeros((1, 1)), step=mine) == 1 and mine.kernel().py_func.__name__ == "ones"


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda kernel, x, out: None, "returned None"),
        (lambda kernel, x, out: Launch(kernel, 1, 32, 0, (x, out)), "outside a list"),
        (lambda kernel, x, out: [(kernel, 1, 32, 0, (x, out))], "holds a tuple"),
        (lambda kernel, x, out: [Launch(print, 1, 32, 0, (x, out))], "no cuda.jit kernel"),
        (lambda kernel, x, out: [Launch(kernel, 1, 32, 0, (x,))], "not a tuple of 2"),
        (lambda kernel, x, out: [Launch(kernel, 1, 32, 0, (x, np.zeros(3)))], "an array of its own as argument 2"),
        (lambda kernel, x, out: [Launch(kernel, 1, 32, 0, (x, x))], "passes out to no kernel"),
    ],
)
def test_a_bad_plan_is_told_what_to_return(result, message):
    naive = fa.step("transpose", "naive")
    mine = naive.replace(plan=lambda x, out, device: result(naive.kernel(), x, out))
    with pytest.raises((TypeError, ValueError), match=f"{message}.*must return a list of Launch"):
        fa.transpose(Q, step=mine)


def test_other_slips_are_named():
    naive = fa.step("attention", "naive")
    with pytest.raises(TypeError, match=r"needs a plan\(q, k, v, out, device\)"):
        fa.attention(Q, K, V, step=naive.replace(plan=lambda q, k, v, out: []))
    with pytest.raises(ValueError, match="does not take causal=True: name it in your plan"):
        fa.attention(Q, K, V, causal=True, step=naive.replace())
    with pytest.raises(ValueError, match="is one of attention: pass one of softmax"):
        fa.softmax(Q, step=naive.replace())
    with pytest.raises(ValueError, match="a name of its own"):
        naive.replace(name="padded")
    with pytest.raises(ValueError, match="requires is .*tensor_cores"):
        naive.replace(requires={"tensorcores"})


def test_with_no_gpu_it_never_gets_the_recorded_time():
    results = fa.benchmark("attention", [fa.step("attention", "padded").replace(name="mine"), "padded"], peers=False)
    assert results["mine"].own and results["mine"].origin == results["padded"].origin == "estimated"
    assert fa.benchmark("attention", "padded", peers=False)["padded"].origin == "recorded"


def test_compare_shows_a_race_and_a_wrong_result(monkeypatch):
    monkeypatch.setattr("fa_course.reports.compiling.unavailable_reason", lambda: "there is no compiler")
    tiled = fa.step("transpose", "tiled")
    racing = fa.compare(copy_of(tiled, ("cuda.syncthreads()", "pass")))
    assert not racing["mine"].right and racing["tiled"].right and "race" in repr(racing)
    misaligned = fa.compare(fa.step("attention", "padded").replace(swap={"PAD": 1}))
    assert re.search(r"padded.py: `load_tile16.*\nThen at line \d+ of vector_tiles.py: `store16", misaligned[0].fault)
    assert "worst element" in repr(fa.compare(run_cell(DOUBLING, {}), "padded"))
    fine = fa.compare(tiled.replace(name="<b>"), "padded", shape=(8192, 8192))
    assert fine[0].right and fine[0].trace.bank_conflicts > fine["padded"].trace.bank_conflicts
    assert "&lt;b&gt;" in fine._repr_html_() and "Estimated for NVIDIA H100" in repr(fine)


def test_a_predecessor_that_lacks_an_option_is_left_out():
    (only,) = fa.compare(fa.step("attention", "masked"), shape=(16, 8, 1024, 64), causal=True)
    assert only.step.name == "masked" and only.right


def test_a_step_with_another_mask_is_checked_against_its_own_reference(monkeypatch):
    monkeypatch.setattr("fa_course.reports.compiling.unavailable_reason", lambda: "there is no compiler")
    masked = fa.step("attention", "masked")
    edit = ("int32(q.shape[1]), int32(k.shape[1])", "int32(q.shape[1]), int32(min(k.shape[1], 16))")
    edits = [edit, ("(kv_head, 0, 0), (n_keys,", "(kv_head, 0, 0), (k.shape[1],")]
    options = {"shape": (1, 1, 128, 16), "causal": True}
    assert not fa.compare(copy_of(masked, *edits), **options)["mine"].right
    assert fa.compare(copy_of(masked, *edits, more=", reference=banded"), **options)["mine"].right


@pytest.mark.compiler
def test_it_has_its_own_compiler_report():
    tiled = fa.step("transpose", "tiled")
    mine = copy_of(tiled, ("cuda.syncthreads()", "pass"))
    assert (fa.compiler_report(mine).count("BAR"), fa.compiler_report(tiled).count("BAR")) == (0, 1)


def test_launch_writes_cpu_tensors_in_place(any_backend):
    torch = pytest.importorskip("torch")

    @cuda.jit
    def count(out):
        out[cuda.threadIdx.x] = cuda.threadIdx.x

    out = torch.zeros(8)
    fa.launch(count)[1, 4](out[::2])
    assert out.tolist() == [0, 0, 1, 0, 2, 0, 3, 0]
