"""Fused or unfused: which is faster for a head of more than 128 columns."""

from collections.abc import Mapping
from typing import Any

from fa_course.hardware import Device

from .base import Shape


def fastest(precision: str, q: Shape, k: Shape, options: Mapping[str, Any], device: Device) -> str:
    """A fused step reads all the keys for every few queries, so it wins only while there are few queries."""
    if q[-2] > 16:
        return "unfused"
    return "wide_tensor_cores" if precision == "fp16" else "wide_vectorized"
