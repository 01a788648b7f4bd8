"""A picture of what a Hopper kernel's roles, copy engine and tensor cores can do side by side, from a trace."""

import heapq
import re
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from fa_course.emulator.result import Event

from .output import Picture, legend, new_figure, styled
from .requests import Traces, labelled
from .style import COLOURS, INK, MUTED, SERIES, WIDTH, colour, ink_on, literal

ENGINE, CORES = "copy engine", "tensor cores"
UNITS = {"copy in": ENGINE, "copy out": ENGINE, "product": CORES}
WORK, WAIT = colour("scores", 0.75), "#ececec"
HOW_TO_READ = (
    "Each copy, product and stretch of computing gets one step. An arrow starts a copy or a product.\n"
    "A product shows its accumulator, in its right operand's colour. A wait shows what it is for."
)
MOST_STEPS = 30  # whose labels can be read
LANE, SMALLEST_TEXT = 0.26, 4.5  # inches, points


class Span(NamedTuple):
    event: Event
    ready: int  # when all that it needs is over
    start: int
    end: int


def schedule(events: Sequence[Event]) -> list[Span]:
    """Give each event one step, as early as it can be. The copy engine and the tensor cores take theirs in turn."""
    followers: list[list[int]] = [[] for _ in events]
    for number, event in enumerate(events):
        for earlier in set(event.after):
            followers[earlier].append(number)
    missing = [len(set(event.after)) for event in events]
    queue = [(0, number) for number, count in enumerate(missing) if not count]
    spans: dict[int, Span] = {}
    free: dict[str, int] = {}  # from when each lane is
    while queue:
        ready, number = heapq.heappop(queue)
        event = events[number]
        lane = UNITS.get(event.kind, event.role)
        start = free.get(lane, 0) if event.kind == "wait" else max(ready, free.get(lane, 0))
        free[lane] = ready if event.kind == "wait" else start + 1
        spans[number] = Span(event, ready, start, free[lane])
        for follower in followers[number]:
            missing[follower] -= 1
            if not missing[follower]:
                heapq.heappush(queue, (max(spans[earlier].end for earlier in events[follower].after), follower))
    return [spans[number] for number in range(len(events))]


@styled()
def pipeline(trace: Traces, *, first: int = 0, steps: int | None = None) -> Picture:
    """The order of events in the first block of a kernel that uses Hopper's primitives.

    The copy engine, each role and the tensor cores have a lane. A copy, a product or a stretch of the threads' own work
    is one step wide, however long it takes on a GPU, and stands as early as the kernel's waits allow. `first` and
    `steps` pick the part to draw. A dict of traces by label gives pictures one above the other.
    """
    if not isinstance(first, int) or first < 0 or not (steps is None or (isinstance(steps, int) and steps > 0)):
        raise ValueError(f"first is {first!r} and steps is {steps!r}: use whole numbers, from 0 and from 1")
    panels = {label: schedule(each.events) for label, each in labelled(trace).items()}
    for label, spans in panels.items():
        if not any(span.end for span in spans):
            raise ValueError(f"{label or 'this trace'} has no events: only kernels on Hopper's primitives have them")
    total = max(span.end for spans in panels.values() for span in spans)
    if first >= total:
        raise ValueError(f"first is {first}, but there are only {total} steps")
    stop = min(first + (steps or MOST_STEPS), total)
    lanes = [_lanes(spans) for spans in panels.values()]
    heights = [len(names) * LANE for names in lanes]
    title = "What can happen side by side in the first block"
    canvas = new_figure(title, sum(heights) + 1.6 + 0.35 * sum(map(bool, panels)))
    axes = canvas.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    fills = _fills([span.event for spans in panels.values() for span in spans])
    for ax, names, (label, spans) in zip(axes, lanes, panels.items(), strict=True):
        _draw(ax, [span for span in spans if span.end > first and span.ready <= stop], names, fills, range(first, stop))
        ax.set_title(literal(label))
    part = "" if stop - first == total else f" Steps {first} to {stop} of {total}."
    axes[-1].set_xlabel(f"Order of events, not time.{part}\n{HOW_TO_READ}", size=8.5)
    tiles = {f"tile of {literal(name)}": fill for name, fill in fills.items()}
    legend(canvas, {**tiles, "threads compute": WORK, "threads wait": WAIT})
    return Picture(canvas, f"{title}: lanes for {'; '.join(lanes[0])}, with boxes in the order of events.").show()


def _lane(event: Event) -> str:
    """The tensor cores have a lane under each warpgroup, so that it shows whose product they are making."""
    return (
        f"{CORES}, for {event.role.rpartition(' ')[2]}"
        if event.kind == "product"
        else UNITS.get(event.kind, event.role)
    )


def _lanes(spans: list[Span]) -> list[str]:
    """Roles that only start copies come first, then the copy engine, and then the roles that compute."""
    events = sorted((span.event for span in spans), key=lambda event: [*map(int, re.findall(r"\d+", event.role))])
    copies = [event for event in events if _lane(event) == ENGINE]
    work = dict.fromkeys(lane for e in events if e.kind in ("work", "product") for lane in (e.role, _lane(e)))
    return [*dict.fromkeys(event.role for event in copies if event.role not in work), *[ENGINE] * bool(copies), *work]


def _short(name: str) -> str:
    """`k.tiles[1]` as k[1], and `s_reg` as s."""
    return re.sub(r"(?<=\w)[._](tiles?|reg|shared|smem)\b", "", name)


def _tile(event: Event) -> str:
    return _short(event.source or event.name).partition("[")[0]


def _fills(events: list[Event]) -> dict[str, str]:
    """A colour for each array of tiles: the course's own for q, k, v and the output."""
    names = dict.fromkeys(_tile(event) for event in events if event.kind in UNITS)
    known = {name: COLOURS.get("output" if name in ("o", "out") else name) for name in names}
    spare = [fill for fill in SERIES if fill not in (*known.values(), COLOURS["scores"])]
    return {name: fill or spare[n % len(spare)] for n, (name, fill) in enumerate(known.items())}


def _draw(ax: Axes, spans: list[Span], lanes: list[str], fills: dict[str, str], steps: range) -> None:
    step = (WIDTH - 1.5) * 72 / len(steps)  # in points
    size = min(8, step / 2.3)
    for event, ready, start, end in spans:
        lane = _lane(event)
        if lane not in lanes or start == end:
            continue
        fill = fills[_tile(event)] if event.kind in UNITS else WORK if event.kind == "work" else WAIT
        ax.add_patch(Rectangle((start, lanes.index(lane) - 0.42), end - start, 0.84, fc=fill, ec="white", lw=0.8))
        text, left, right = _short(event.name), max(start, steps.start), min(end, steps.stop)
        if size >= SMALLEST_TEXT and 0 < len(text) * size * 0.5 <= (right - left) * step:
            ink = MUTED if event.kind == "wait" else ink_on(fill)
            ax.text(
                (left + right) / 2, lanes.index(lane), literal(text), size=size, color=ink, ha="center", va="center"
            )
        if event.kind in UNITS:
            towards = 1 if lanes.index(lane) > lanes.index(event.role) else -1
            ax.plot(ready, lanes.index(event.role) + 0.4 * towards, marker="v" if towards > 0 else "^", ms=3, c=INK)
    ax.set(xlim=(steps.start - 0.15, steps.stop + 0.15), ylim=(len(lanes) - 0.45, -0.55))
    ax.set_yticks(range(len(lanes)), lanes)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
