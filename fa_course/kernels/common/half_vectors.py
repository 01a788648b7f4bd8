"""float16, moved 16 bytes at a time."""

from fa_course.kernels.common.constants import ZERO

VECTOR = 8  # float16 values in 16 bytes
LANES_PER_ROW = 8  # that copy one 128-byte run of a row
RUN = LANES_PER_ROW * VECTOR
ZEROS = (ZERO,) * VECTOR
