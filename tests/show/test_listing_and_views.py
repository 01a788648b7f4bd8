"""Listings, source, diffs and tables: what they say, and that a learner's text stays text."""

import re
from html import unescape
from html.parser import HTMLParser

import numpy as np
import pytest
from numba import cuda, float32

import fa_course as fa
from fa_course.emulator import Counters, listing, markup


@cuda.jit(device=True)
def double(value):
    return value + value


@cuda.jit
def strided(x, out):
    tile = cuda.shared.array((32, 32), float32)
    i = cuda.threadIdx.x  # <script>alert("x")</script> & more
    tile[i, 0] = x[8 * i]
    cuda.syncthreads()
    out[i] = double(tile[i, 0]) * 0.5


@pytest.fixture(scope="module")
def trace():
    return fa.trace(strided)[1, 32](np.ones(256, np.float32), np.zeros(32, np.float32))


def parse(html):
    """The tags of some HTML, and its text."""
    parser, tags, texts = HTMLParser(), set(), []
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.handle_data = texts.append
    parser.feed(html)
    return tags, "".join(texts)


def test_each_access_stands_beside_its_line(trace):
    text = str(trace)
    assert re.search(
        r"global load +1 +32\.0 +\d+ +tile\[i, 0\] = x\[8 \* i\]\nshared store +1 +31 +\(the same line\)\n", text
    )
    assert re.search(r"global store +1 +4\.0 +\d+! +out\[i\]", text)
    assert "strided: 1 block of 32 threads, 4,096 bytes of shared memory a block" in text
    assert re.search(r"x: global loads +1 +32 +32\.0", text)
    assert "warning: float64" in text


def test_only_wasteful_accesses_are_red(trace):
    red = re.findall(re.escape(markup.RED) + r'">(\w+ \w+)', trace._repr_html_())
    assert red == ["global load", "shared store", "shared load"]


def test_device_functions_without_traffic_are_folded(trace):
    assert "no memory traffic: double" in str(trace) and "value + value" not in str(trace)
    shown, hidden = trace._repr_html_().split("<details", 1)
    assert "value + value" in parse(hidden)[1] and "value + value" not in parse(shown)[1]


def test_a_long_listing_keeps_only_traffic_and_its_loops(monkeypatch):
    trace = fa.trace_step(fa.step("attention", "naive"), *np.ones((3, 2, 2), np.float32))
    assert "total = ZERO" in str(trace)
    monkeypatch.setattr(listing, "LONG_LISTING", 5)
    assert "total = ZERO" not in str(trace) and "for column in range(len(q_row))" in str(trace)


def test_listings_name_no_file(trace):
    assert "test_listing" not in str(trace) + trace._repr_html_()


def test_markup_in_source_and_names_stays_text(trace):
    views = [
        fa.show.listing(trace),
        fa.show.source(strided, folded=True),
        fa.show.diff(strided, against=double),
        fa.show.table([{"<script>": "<script>"}], title="<script>"),
        fa.show.counters({"<script>": trace}),
    ]
    for view in views:
        tags, text = parse(view.html)
        assert "<script>" in text and not tags & {"script", "style"}


def test_source_picks_nested_functions_and_constants():
    text = fa.show.source(fa.step("attention", "coalesced"), "dot", "THREADS").text
    assert "\ndef dot(" in text and "\nTHREADS = " in text and "def attention" not in text


def test_a_diff_with_full_context_holds_both_files():
    step = fa.step("attention", "coalesced")
    lines = fa.show.diff(step, context=1000).text.split("\n")[1:]
    assert [line[2:] for line in lines if line[:1] != "-"] == step.source.splitlines()
    assert [line[2:].strip() for line in lines if line[:1] != "+"] == [
        line.strip() for line in fa.step("attention", "naive").source.splitlines()
    ]
    assert "added: 0, removed: 0" in fa.show.diff(step, against="coalesced").text


def test_counters_show_the_change():
    before = Counters(global_load_requests=2, global_load_sectors=6400, barriers=1)
    after = Counters(global_load_requests=2, global_load_sectors=800, shared_load_wavefronts=3)
    text = fa.show.counters(before, after).text
    for row in ("requests +2 +2 +same", r"sectors +6,400 +800 +8\.00x fewer", "0 +3 +new", "barriers +1 +0 +gone"):
        assert re.search(row, text)
    assert "store" not in text
    assert "mine 12,800" in " ".join(
        fa.show.counters(before, only={"mine": lambda t: 2 * t.global_load_sectors}).text.split()
    )


def test_counters_of_one_array(trace):
    assert fa.show.counters(trace, array="out", only="global_load_sectors").text.endswith(" 0")
    assert fa.show.counters(trace, array="x", only="global_load_sectors").text.endswith(" 32")


def test_a_table_is_printed_outside_jupyter(capsys):
    fa.show.table([("a", 4096, 1 / 3), ("b", None, np.float32(2e-7))], ["name", "n", "error"])
    assert capsys.readouterr().out == "name      n     error\na     4,096     0.333\nb            2.00e-07\n"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fa.show.diff(fa.step("attention", "naive")), "against="),
        (lambda: fa.show.source("naive"), "fa.step"),
        (lambda: fa.show.source(3), "cannot read"),
        (lambda: fa.show.source(fa.step("attention", "naive"), "nope"), "use one of .*dot"),
        (lambda: fa.show.counters(Counters(), only=["sectors"]), "global_load_sectors"),
        (lambda: fa.show.counters(Counters(), "barriers"), "only="),
        (lambda: fa.show.table([(1, 2), (3,)]), "same number"),
    ],
)
def test_bad_calls_name_the_fix(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_table_with_no_rows_is_a_sentence():
    assert "no rows" in fa.show.table([], ["n", "ms"]).text
    view = fa.show.table({}, title="<b>")
    assert view.text == "<b>: nothing to show." and "&lt;b&gt;" in view.html


def test_source_follows_a_name_that_the_module_imports():
    assert "VECTOR = 8" in fa.show.source(fa.step("matmul", "async_pipeline"), "VECTOR").text
    assert "def longest_first" in fa.show.source(fa.step("attention", "masked_fp32"), "longest_first").text


def test_a_learners_step_is_compared_with_the_step_that_it_came_from():
    mine = fa.step("attention", "padded").replace(name="<b>mine", swap={"PAD": 0})
    shown = fa.show.diff(mine)
    assert "From attention/padded.py to your step <b>mine (lines added: 1, removed: 1)" in shown.text
    assert "+ PAD = 0" in shown.text and "&lt;b&gt;mine" in shown.html and "<b>mine" not in shown.html
    second = mine.replace(name="second", swap={"PAD": 8})
    assert "- PAD = 0\n+ PAD = 8" in fa.show.diff(second).text and "PAD = 8" in fa.show.source(second, "PAD").text
    with pytest.raises(ValueError, match=r"no such step: use .*vectorized"):
        fa.show.diff(mine, against="vectorised")


def test_shown_source_can_be_pasted_into_a_cell():
    view = fa.show.source(fa.step("attention", "shared_tiles"), "load_tile")
    rows = [unescape(re.sub("<.*?>", "", row)).rstrip() for row in view.html.split('<span style="display:block')]
    assert [row.partition(">")[2] for row in rows[1:]] == view.text.splitlines()[1:]


def test_a_line_that_only_moved_sideways_is_neither_added_nor_removed():
    lines = fa.show.diff(fa.step("attention", "shared_tiles"), context=1000).text.splitlines()
    assert [line[0] for line in lines if "row_sum += weight" in line] == ["~"]
