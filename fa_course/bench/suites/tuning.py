"""`fa.tune`: the search for the tiles that suit this GPU."""

from dataclasses import replace

from fa_course.bench.results.rows import Results
from fa_course.hardware import backend, default_device
from fa_course.kernels.attention.parts.tile_choices import CANDIDATES
from fa_course.ops import arguments, tile_cache
from fa_course.ops.attention import LADDER_HEAD_DIM
from fa_course.ops.experiments import TILE_SEARCH, search_case

from .api import benchmark


def tune(head_dim: int = 64, *, fresh: bool = False) -> Results:
    """Check and time `tuned` with each candidate's tiles, and use the fastest from now on, for this GPU and head size.

    The choice is saved for later processes too. With no GPU, this returns the recorded search and saves nothing.
    """
    if not 1 <= arguments.integer("head_dim", head_dim) <= LADDER_HEAD_DIM:
        raise ValueError(f"head_dim is {head_dim}: `tuned` takes 1 to {LADDER_HEAD_DIM}")
    device = default_device()
    fitting = {tiles.name: tiles for tiles in CANDIDATES if tiles.fitted(head_dim, device) == tiles}
    results = benchmark(TILE_SEARCH.name, list(fitting), shape=search_case(head_dim).shape, fresh=fresh)
    timed = [row for row in results if row.name in fitting]
    if backend() != "gpu" or not timed:
        return results
    best = min(timed, key=lambda row: row.ms).name
    tile_cache.save(device, head_dim, fitting[best])
    return replace(results, notes=(*results.notes, f"Saved: `tuned` now uses {best} for d = {head_dim} on this GPU."))
