"""Pictures of a trace and diagrams: they draw what happened."""

import numpy as np
import pytest
from matplotlib.colors import to_hex
from numba import cuda, float32

import fa_course as fa
from fa_course.emulator import traffic
from fa_course.emulator.result import AccessSample, Location
from fa_course.show.ownership import rectangles
from fa_course.show.requests import wavefronts


@cuda.jit
def gather(x, out, stride):
    tile = cuda.shared.array(1024, float32)
    i = cuda.threadIdx.x
    tile[i * max(stride, 1)] = x[i * stride]
    cuda.syncthreads()
    out[i // 8, i % 8] = tile[i * stride]


@cuda.jit
def first_column(x):
    x[cuda.threadIdx.x, 0] = 1


def traced(stride):
    return fa.trace(gather)[1, 32](np.ones(1024, np.float32), np.zeros((5, 8), np.float32), stride)


def lane_places(ax):
    return {int(text.get_text()): text.get_position() for text in ax.texts if text.get_text().isdigit()}


@pytest.mark.parametrize(("stride", "sectors", "used"), [(0, 1, 4), (1, 4, 128), (2, 8, 128), (32, 32, 128)])
def test_the_shaded_sectors_are_those_counted(stride, sectors, used):
    picture = fa.show.sectors(traced(stride), "x")
    assert picture.figure.axes[0].collections[0].get_array().sum() == 8 * sectors
    assert f"{used} of {32 * sectors} bytes used" in picture.alt


def test_lanes_are_drawn_on_their_elements():
    trace = fa.trace(first_column)[1, 32](np.zeros((32, 21), np.float32))
    assert lane_places(fa.show.sectors(trace, "x").figure.axes[0]) == {lane: (0, lane) for lane in range(32)}


def test_conflicting_lanes_stack_in_their_bank():
    picture = fa.show.banks({"before": traced(2), "after": traced(1)}, "tile", kind="load")
    before, after = (lane_places(ax) for ax in picture.figure.axes)
    assert before == {lane: (2 * lane % 32, 1 + lane // 16) for lane in range(32)}
    assert after == {lane: (lane, 1) for lane in range(32)}
    assert "before: 2 wavefronts, 1 conflict. after: 1 wavefront, no conflicts." in picture.alt


@pytest.mark.parametrize("width", [2, 4, 8, 16])
def test_the_wavefronts_drawn_are_those_counted(width):
    rng = np.random.default_rng(width)
    for _ in range(50):
        addresses, active = rng.integers(0, 200, 32) * width, rng.random(32) < 0.8
        cost = traffic.count_wavefronts(addresses, active, width, True)[0]
        where = Location("", 1), "tile", "shared", "load", "element", (1024,), (4,), 4, 0
        cells = wavefronts(AccessSample(*where, width, 0, 0, 0, addresses, active, cost))
        assert len({cell.wavefront for cell in cells}) == cost
        assert sorted(lane for cell in cells for lane in cell.lanes) == list(np.flatnonzero(active))


def test_owners_numbers_each_written_element():
    picture = fa.show.owners(traced(1), "out", highlight=9)
    ax = picture.figure.axes[0]
    assert lane_places(ax) == {thread: (thread % 8, thread // 8) for thread in range(32)}
    assert to_hex(ax.images[0].get_array()[1, 1].data) == fa.show.colour("step")
    assert "Blank is untouched" in picture.figure.get_supxlabel()
    assert "first reads" in fa.show.owners(traced(1), "x", part=np.s_[:64]).alt


@cuda.jit
def fill_cube(x):
    x[cuda.threadIdx.z, cuda.threadIdx.y, cuda.threadIdx.x] = 1


@pytest.mark.parametrize(
    ("part", "down", "across"),
    [
        (np.s_[1, 1:, 2:], ("row", "1 2"), ("column", "2 3")),
        (np.s_[:, 1:, 3], ("axis 0", "0 1"), ("row", "1 2")),
        (np.s_[1, :, 3], ("column", "3"), ("row", "0 1 2")),
        (np.s_[1, 2], ("row", "2"), ("column", "0 1 2 3")),
    ],
)
def test_owners_labels_the_axes_that_the_part_keeps(part, down, across):
    trace = fa.trace(fill_cube)[1, (4, 3, 2)](np.zeros((2, 3, 4), np.float32))
    ax = fa.show.owners(trace, "x", part=part).figure.axes[0]
    for axis, expected in ((ax.yaxis, down), (ax.xaxis, across)):
        assert (axis.get_label_text(), " ".join(tick.get_text() for tick in axis.get_ticklabels())) == expected


def test_rectangles_cover_each_owned_element_once():
    owner = np.random.default_rng(0).integers(-1, 2, (9, 9))
    covered = np.zeros_like(owner)
    for top, left, height, width in rectangles(owner):
        assert (owner[top : top + height, left : left + width] == owner[top, left]).all()
        covered[top : top + height, left : left + width] += 1
    assert (covered == (owner >= 0)).all()


def test_a_matrix_highlights_in_its_own_colour():
    fills = fa.show.Matrix("Kᵀ", (4, 4), [np.s_[0], np.eye(4, dtype=bool)]).fills()
    strong = np.array([[to_hex(fill) == fa.show.colour("k", 0.9) for fill in row] for row in fills])
    assert strong[0].all() and strong.diagonal().all() and strong.sum() == 7


def test_a_timeline_puts_bars_in_their_lanes():
    ax = fa.show.timeline({"a": [("x", 0, 2)], "b": [("y", 2, 5, "idle")]}, barriers=[2], title="t").figure.axes[0]
    assert [(bar.get_x(), bar.get_width(), round(bar.get_center()[1])) for bar in ax.patches] == [(0, 2, 0), (2, 3, 1)]
    assert ax.lines[0].get_xdata()[0] == 2


def test_tokens_are_never_read_as_mathematics():
    picture = fa.show.attention_map([[1, -np.inf], [0.5, 0.5]], [r"$\nope$", " "])
    assert picture.png().startswith(b"\x89PNG")
    assert picture.figure.axes[0].get_yticklabels()[1].get_text() == "' '"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fa.show.sectors(traced(1), "tile"), "use one of x, out"),
        (lambda: fa.show.sectors(traced(1), "x", kind="store"), "there is a load on line"),
        (lambda: fa.show.banks(traced(1), "tile", turn=3), "turns 0 to 0"),
        (lambda: fa.show.banks(None, "tile"), "fa.trace"),
        (lambda: fa.show.owners(traced(1), "nope"), "only for: x"),
        (lambda: fa.show.Matrix("Q", (4096, 64)), "1 to 256"),
        (lambda: fa.show.timeline({"a": [("x", 2, 1)]}, title="t"), "start first"),
        (lambda: fa.show.attention_map(np.eye(3), ["a"]), "pass 3"),
        (lambda: fa.show.colour("keys"), "use one of q, k"),
    ],
)
def test_bad_calls_name_the_fix(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_the_gpu_colours_only_the_highlighted_memory():
    def fills(picture):
        return [to_hex(patch.get_facecolor()) for patch in picture.figure.axes[0].patches]

    shared, registers = fa.show.colour("shared", 0.45), fa.show.colour("registers", 0.45)
    assert {shared, registers} <= set(fills(fa.show.gpu()))
    only_shared = fills(fa.show.gpu("shared"))
    assert only_shared.count(shared) == 3 and registers not in only_shared
    with pytest.raises(ValueError, match="use some of registers"):
        fa.show.gpu("L3")
