"""What a verdict says of common slips, and what it must not say."""

import re

import pytest

from fa_course.exercises import Wrong, catalogue
from fa_course.exercises.checker import judge
from fa_course.exercises.slips import slips

SHUFFLES = "    for halvings in range(5):\n        total += cuda.shfl_xor_sync(0xFFFFFFFF, total, 16 >> halvings)\n"
WARP_SUM = "from fa_course.kernels.common.warp import warp_sum\n@cuda.jit"
COPY = "store16(tile, (row, column), load16(x, (first_row + row, column)))"
CLEAR = "    for e in range(8):\n        acc[e] = 0\n"
LOOP = "    for first_column in range(0, q.shape[1], 16):\n"


def verdict_on(name, old, new):
    task = catalogue.find(name)
    return judge(task, task.load(Wrong(old, new, "").applied_to(task.solution)))


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("smooth", ("@cuda", "out.size"), ("n = 1000\n@cuda", "n"), "`n` is not the kernel's own.*is 1000"),
        ("row_sums", ("@cuda", "rows, d ="), ("d = 128\n@cuda", "rows, _ ="), "`d` is not the kernel's own.*is 128"),
        ("row_sums", SHUFFLES, "", "no shuffle"),
        ("row_sums", (SHUFFLES, "lane == 0"), ("", "True"), "combine the shares with shuffles"),
        ("row_energy", COPY, "tile[row, column] = load16(x, (first_row + row, column))", r"store16\(tile, \(row, col"),
        (
            "row_energy",
            "    column =",
            "    if first_row + me >= len(x):\n        return\n    column =",
            "Line 9: .*`return`",
        ),
        ("nearest", "    point =", "    if i >= len(points):\n        return\n    point =", "share of filling `tile`"),
        ("mma_scores", "load_b_transposed", "load_b", "needs `load_b_transposed`"),
        ("reuse_fragments", "load_b", "load_b_transposed", "use `load_b`"),
        (
            "mma_scores",
            CLEAR + LOOP,
            LOOP + "        for e in range(8):\n            acc[e] = 0\n",
            "`acc` is set to zero",
        ),
        ("row_sums", "        total += x", "        total = float32(0)\n        total += x", "`total` is set to zero"),
        ("mma_scores", "mma(acc", "acc = mma(acc", "`mma` writes into its first argument"),
        ("softmax_times_v", "= LOWEST,", "= float32(0),", "`row_max` starts at 0, and every value may lie below"),
        ("logsumexp", "= LOWEST,", "= float32(-1e4),", "`my_max` starts at -10000"),
        ("nearest", "np.inf", "1e9", "`best` starts at 1e.09, and every value may lie above"),
    ],
)
def test_the_slip_is_named(name, old, new, words):
    verdict = verdict_on(name, old, new)
    assert not verdict.passed and re.search(words, repr(verdict)), verdict


def test_no_solution_is_accused_of_a_slip():
    for task in map(catalogue.find, catalogue.names()):
        assert slips(task, task.load(task.solution), "wrong") == [], task.name


@pytest.mark.parametrize(
    ("old", "new", "kind", "line"),
    [
        ("out[row] = total", "out[row] = warp_sum(total)", "barrier", "out[row] = warp_sum(total)"),
        (
            ("row >= rows", "    if lane == 0"),
            ("row >= rows or lane >= d", "    total = warp_sum(total)\n    if lane == 0"),
            "inactive_lane",
            "total = warp_sum(total)",
        ),
    ],
)
def test_a_fault_inside_the_course_is_shown_at_the_learners_line(old, new, kind, line):
    old, new = ((text,) if isinstance(text, str) else text for text in (old, new))
    verdict = verdict_on("row_sums", ("@cuda.jit", SHUFFLES, *old), (WARP_SUM, "", *new))
    assert (verdict.kind, verdict.line.text, verdict.line.file) == (kind, line, "")


@pytest.mark.parametrize(
    ("name", "old", "new", "later"),
    [
        ("smooth", "out[i]", "out[0]", "atomic|barrier|sync|shuffle"),
        ("smooth", "out[i]", "out[cuda.threadIdx.x]", "atomic|barrier|sync|shuffle"),
        ("row_sums", (SHUFFLES, "lane == 0"), ("", "True"), "atomic|barrier|sync"),
        ("quarter_turn", "tile[down, across] =", "tile[down, 0] =", "atomic|syncwarp"),
    ],
)
def test_nothing_untaught_is_mentioned(name, old, new, later):
    verdict = verdict_on(name, old, new)
    assert not verdict.passed and verdict.advice and not re.search(later, repr(verdict)), verdict


def test_a_shuffle_may_read_an_absent_lane_if_it_ignores_the_value():
    guarded = (
        "    for halvings in range(5):\n"
        "        other = cuda.shfl_down_sync(0xFFFFFFFF, total, 16 >> halvings)\n"
        "        if lane + (16 >> halvings) < min(d, 32):\n"
        "            total += other\n"
    )
    verdict = verdict_on("row_sums", ("row >= rows", SHUFFLES), ("row >= rows or lane >= d", guarded))
    assert verdict.passed and "takes no part" in repr(verdict)
