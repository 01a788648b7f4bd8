"""Plots of times: the figures are the results' own, and each says where they came from."""

import pytest
from made_up_results import CEILINGS, RECORDED, SHAPE, results, row
from matplotlib.colors import to_hex
from matplotlib.text import Text

import fa_course as fa
from fa_course import ops
from fa_course.bench.results.rows import Environment
from fa_course.bench.suites.describe import described
from fa_course.emulator import Counters

PLOTS = {
    "times": fa.show.times,
    "ladder": fa.show.ladder,
    "roofline": fa.show.roofline,
    "sweep": fa.show.sweep,
    "heat_map": lambda rows: fa.show.heat_map(rows, "n", "batch"),
}
LADDER = results(
    row("naive", 40.0),
    row("coalesced", 20.0),
    row("online_softmax", 10.0),
    row("shared_tiles", 5.0),
    row("eager", 2.0),
    row("sdpa_flash", 0.1, precision="fp16"),
)
GRID = results(
    *(
        row(name, factor * batch * n, (batch, 1, n, 64), extra_bytes=n * 2**20)
        for batch in (1, 2)
        for n in (4, 16)
        for name, factor in (("naive", 1.0), ("eager", 4.0 * batch))
    )
)


def words(picture):
    return " ".join(" ".join(text.get_text() for text in picture.figure.findobj(Text)).split())


@pytest.mark.parametrize("plot", PLOTS.values(), ids=PLOTS)
def test_a_plot_says_where_its_times_came_from(plot):
    picture = plot(results(row("naive", 2.0, stale=True), row("eager", 0, note="PyTorch is not installed")))
    ax = picture.figure.axes[0]
    assert RECORDED.caption in words(picture) and "naive (stale)" in words(picture)
    assert f"No time for eager at {SHAPE}: PyTorch is not installed" in words(picture)
    assert ax.get_xlabel() and (ax.get_ylabel() or ax.get_yticklabels())

    live = plot(results(row("naive", 3.0, environment=Environment("Other GPU", "2021-01-01"))))
    assert "Measured on Other GPU" in words(live) and "Recorded" not in words(live) and "stale" not in words(live)
    assert live.alt == picture.alt


@pytest.mark.parametrize("plot", PLOTS.values(), ids=PLOTS)
def test_an_unrecorded_shape_gives_a_message(plot):
    picture = plot(results(row("naive", 0, note="not recorded")))
    assert not picture.figure.axes and f"No time for naive at {SHAPE}: not recorded" in words(picture)


def test_times_compares_a_step_with_its_predecessor():
    picture = fa.show.times(LADDER.filter("naive", "coalesced", "eager"))
    bars = [(bar.get_width(), to_hex(bar.get_facecolor())) for bar in picture.figure.axes[0].patches]
    assert bars == [(ms, fa.show.COLOURS[role]) for ms, role in ((40, "predecessor"), (20, "step"), (2, "peer"))]
    assert "coalesced is 2.00× faster than naive" in words(picture)
    assert "4.00× slower" in words(fa.show.times(results(row("naive", 1.0), row("coalesced", 4.0))))


def test_the_ladder_so_far_hides_later_steps_and_their_peers():
    ax = fa.show.ladder(LADDER, fa.step("attention", "online_softmax")).figure.axes[0]
    assert [tick.get_text() for tick in ax.get_yticklabels()] == [
        "naive",
        "coalesced",
        "online_softmax",
        "PyTorch eager",
    ]
    assert ax.patches[2].get_width() == LADDER["online_softmax"].tflops


@pytest.mark.parametrize("ladder", ops.operations())
def test_every_ladder_plots_in_its_own_unit(ladder):
    operation = ops.operation(ladder)
    shape = operation.benchmarks[0].cases[0].shape
    rows = results(*(row(name, 1.0, shape, ladder=ladder) for name in list(operation.steps)[:2]))
    assert operation.unit in fa.show.ladder(rows).figure.axes[0].get_xlabel()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [8, 32]),
        ({"against": "eager"}, [8, 8]),
        ({"per": "n"}, [2000, 2000]),
        ({"y": "throughput", "per": "batch"}, [250, 62.5]),
        ({"y": "memory"}, [4, 16]),
    ],
)
def test_a_sweep_has_a_panel_for_each_other_size(options, expected):
    _, ax = fa.show.sweep(GRID, "n", **options).figure.axes
    assert ax.get_title("left") == "batch = 2"
    assert list(ax.lines[0].get_xdata()) == [4, 16] and list(ax.lines[0].get_ydata()) == pytest.approx(expected)


@pytest.mark.parametrize(("sizes", "scale"), [(range(1, 15), "linear"), ([1, 2, 4, 8, 16], "log")])
def test_evenly_spaced_sizes_get_an_even_axis(sizes, scale):
    (ax,) = fa.show.sweep(results(*(row("naive", 1.0 * n, (1, 1, n, 64)) for n in sizes))).figure.axes
    assert ax.get_xscale() == scale and list(ax.get_xticks()) == list(sizes)


def test_each_step_of_the_fp32_ladder_has_its_own_colour_in_a_sweep():
    rows = fa.recorded_results("attention").filter(shape=(4, 8, 1024, 64), precision="fp32", kind="step", causal=False)
    (ax,) = fa.show.sweep(rows, "n", step="double_buffered").figure.axes
    assert len({to_hex(line.get_color()) for line in ax.lines}) == len(ax.lines) == 9


def test_a_sweep_over_a_product_of_axes():
    (ax,) = fa.show.sweep(GRID, ("batch", "n")).figure.axes
    assert ax.get_xlabel() == "batch × n" and list(ax.lines[0].get_xdata()) == [4, 8, 16, 32]


def test_a_heat_map_leaves_a_hole_where_there_is_no_time():
    rows = GRID.filter(where=lambda row: row.shape != (1, 1, 4, 64))
    ax = fa.show.heat_map(rows, "n", "batch", against="eager").figure.axes[0]
    assert [text.get_text() for text in ax.texts] == ["no time", "4.00×", "8.00×", "8.00×"]


def test_the_roofline_places_steps_by_least_or_traced_traffic():
    naive = LADDER["naive"]
    roof, point = fa.show.roofline(LADDER.filter("naive")).figure.axes[0].lines
    assert tuple(roof.get_xydata()[1]) == (25, 50) and tuple(point.get_xydata()[0]) == (256, naive.tflops)
    _, point = (
        fa.show.roofline(LADDER, traces={"naive": Counters(flops=64, global_load_sectors=8)}).figure.axes[0].lines
    )
    assert tuple(point.get_xydata()[0]) == (0.25, naive.tflops)
    assert RECORDED.caption in words(fa.show.roofline(CEILINGS))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fa.show.times([1.0]), "fa.benchmark"),
        (lambda: fa.show.times(LADDER, "nope"), "use one of naive"),
        (lambda: fa.show.sweep(GRID, "length"), "batch, heads, n, d"),
        (lambda: fa.show.sweep(GRID, "n", "speed"), "use one of ms"),
        (lambda: fa.show.sweep(GRID, "n", "speedup"), "against="),
        (lambda: fa.show.heat_map(LADDER, "n", "d"), "pass step="),
        (lambda: fa.show.heat_map(GRID, "n", "d"), "several rows"),
        (lambda: fa.show.roofline(results(row("naive", 1.0, flops=0))), "fa.show.ladder"),
    ],
)
def test_bad_calls_name_the_fix(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("plot", [PLOTS["sweep"], PLOTS["heat_map"]], ids=["sweep", "heat_map"])
def test_auto_names_its_step_only_if_it_ran_the_same_one_at_every_size(plot):
    def drawn(*steps):
        rows = (row("auto", 1.0, (1, 1, 4 + n, 64), label=f"auto ({step})") for n, step in enumerate(steps))
        return words(plot(results(*rows)))

    assert "auto (unfused)" in drawn("unfused", "unfused")
    mixed = drawn("wide_vectorized", "unfused")
    assert "auto" in mixed and "unfused" not in mixed and "wide_vectorized" not in mixed


@pytest.mark.parametrize("name", ["padded", r"$\mine$"])
def test_a_learners_step_has_its_own_bar_line_and_colour(name):
    shapes = [(16, 8, n, 64) for n in (512, 1024)]
    rows = [row(step, 2.0, shape) for step in ("naive", "vectorized", "padded", "sdpa") for shape in shapes]
    rows += [row(name, 1.0, shape, own=True, predecessor="padded") for shape in shapes]
    both = results(*map(described, rows))
    sweep = fa.show.sweep(both, "n")
    lines = sweep.figure.axes[0].lines
    assert len({line.get_color() for line in lines}) == len(lines) == 5 and lines[-1].get_label().endswith(" (yours)")
    ladder = fa.show.ladder(both, "padded")
    fills = [bar.get_facecolor() for bar in ladder.figure.axes[0].patches]
    assert len(fills) == 5 and fills.count(fills[3]) == 1
    assert sweep.png() and ladder.png() and fa.show.sweep(both, "n", against=name).png()
