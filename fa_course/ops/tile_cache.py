"""Saving the tiles that a search chose."""

import json

from fa_course.hardware import Device
from fa_course.kernels.attention.parts.saved_tiles import FORMAT, load, path_of
from fa_course.kernels.attention.parts.tile_choices import Tiles
from fa_course.paths import write_atomically

from . import prepare

__all__ = ["FORMAT", "load", "path_of", "save"]


def save(device: Device, head_dim: int, tiles: Tiles) -> None:
    write_atomically(path_of(device, head_dim), json.dumps({"format": FORMAT, "tiles": tiles.name}) + "\n")
    load.cache_clear()
    prepare.forget()
