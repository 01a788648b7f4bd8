"""The tiles that a search chose for this user's GPU: a small file for each GPU and head size."""

import json
import re
from functools import cache
from pathlib import Path

from fa_course.hardware import EMULATED, Device
from fa_course.kernels.attention.parts.tile_choices import CANDIDATES, Tiles
from fa_course.paths import cache_dir

FORMAT = 1  # raise it when a change to the kernel makes old choices worthless


def path_of(device: Device, head_dim: int) -> Path:
    return cache_dir() / "tiles" / f"{re.sub(r'[^A-Za-z0-9]+', '-', device.name)}-d{head_dim}.json"


@cache
def load(device: Device, head_dim: int) -> Tiles | None:
    """The saved choice. A file that is missing, damaged or of another format counts as no choice.

    The emulator never has one, so that its counters are the same on every machine.
    """
    if device == EMULATED:
        return None
    try:
        saved = json.loads(path_of(device, head_dim).read_bytes())
        return {tiles.name: tiles for tiles in CANDIDATES}[saved["tiles"]] if saved["format"] == FORMAT else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def saved_settings(shapes: list[tuple], device: Device) -> dict[str, Tiles | None]:
    return {"tiles": load(device, shapes[0][-1])}
