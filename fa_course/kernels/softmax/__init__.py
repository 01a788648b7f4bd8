"""The softmax ladder. Kernels take x as (rows, columns), and compute in float32 whatever its type."""

from fa_course import moved
from fa_course.kernels.step import Step, ladder

BOTH = ("fp32", "fp16")

# fmt: off
STEPS = ladder(
    "softmax", 1,
    Step("naive", 5, "a thread per row, in three passes", precisions=BOTH),
    Step("warp_online", 5, "a warp per row; max and sum in one pass", "naive", precisions=BOTH),
    Step("block_online", 7, "a block per row", "warp_online", precisions=BOTH, lesson_letter="a"),
)
# fmt: on

__getattr__ = moved.attributes_of(__name__)
