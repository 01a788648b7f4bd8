"""How far estimates have been from measured times."""

import json
import math
from functools import cache

from fa_course.paths import data_dir

SCORES = "scores.json"  # written by tools/score_estimate.py


@cache
def known_error(checked: bool = True) -> str:
    if not checked:
        return "Estimates for this GPU are scaled from its data sheet, and were never checked against it."
    *_, score = json.loads((data_dir() / "estimate" / SCORES).read_bytes()).values()  # the latest set of kernels
    half, most = (math.ceil(10 * score[name]) / 10 for name in ("median", "ninth_decile"))
    return (
        f"In a test, half of the estimates were within {half}x of the measured time, and 9 in 10 within {most}x. "
        "Compare them only with other estimates."
    )
