"""The transpose ladder. Kernels take x as (batch, rows, columns), and out as (batch, columns, rows)."""

from fa_course import moved
from fa_course.kernels.step import Step, ladder

BOTH = ("fp32", "fp16")

# fmt: off
STEPS = ladder(
    "transpose", 2,
    Step("naive", 7, "read rows, write columns", precisions=BOTH),
    Step("tiled", 7, "turn each tile in shared memory", "naive", precisions=BOTH),
    Step("padded", 7, "a spare column, so no bank conflicts", "tiled", precisions=BOTH),
    Step("tma", 30, "the copy engine moves swizzled tiles", "padded", {"tensor_copies"}, BOTH, "padded",
         requires={"hopper"}),
)
# fmt: on

__getattr__ = moved.attributes_of(__name__)
