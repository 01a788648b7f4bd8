"""An experiment, not a ladder to climb: `tuned` with each of the tile sizes that a search tries."""

from fa_course.kernels.attention import STEPS as ATTENTION
from fa_course.kernels.attention.parts.tile_choices import CANDIDATES
from fa_course.kernels.step import Step, ladder

STEPS = ladder(
    "tiles",
    2,
    *(
        Step(
            name=tiles.name,
            lesson=23,
            idea="{} warps of {} rows, up to {} keys a tile, and registers for {} blocks".format(*tiles),
            features=ATTENTION["tuned"].features,
            requires=ATTENTION["tuned"].requires,
            takes=ATTENTION["tuned"].takes,
            precisions=("fp16",),
            file="candidate",
            settings=(("tiles", tiles),),
        )
        for tiles in CANDIDATES
    ),
)
