"""Rotary position embedding. Kernels see x, which is (heads, n, d), as one flat array."""

from fa_course import moved
from fa_course.kernels.step import Step, ladder

BOTH = ("fp32", "fp16")
EVERY_PRECISION = (*BOTH, "bf16")

# fmt: off
STEPS = ladder(
    "rope", 2,
    Step("unfused", 27, "a kernel for each operator in the formula", None, {"vectors"}, EVERY_PRECISION),
    Step("fused", 27, "read x once, write it once", "unfused", {"vectors"}, EVERY_PRECISION),
)
# fmt: on

__getattr__ = moved.attributes_of(__name__)
