"""GeGLU: each row of x holds h values and then their h gates. Kernels see x and the result as flat arrays."""

from fa_course import moved
from fa_course.kernels.step import Step, ladder

BOTH = ("fp32", "fp16")
EVERY_PRECISION = (*BOTH, "bf16")

# fmt: off
STEPS = ladder(
    "geglu", 1,
    Step("unfused", 28, "a kernel for GELU and one for the product", None, {"vectors"}, EVERY_PRECISION),
    Step("fused", 28, "the activation never leaves registers", "unfused", {"vectors"}, EVERY_PRECISION),
)
# fmt: on

__getattr__ = moved.attributes_of(__name__)
