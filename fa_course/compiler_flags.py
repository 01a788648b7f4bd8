"""The flags that kernels are compiled and linked with, given their `cuda.jit` options.

Every fingerprint covers them, so a change here makes all recorded results stale.
"""

from collections.abc import Mapping
from typing import Any


def compiling(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "device": False,
        "abi": "numba",
        "output": "ltoir",
        "fastmath": options.get("fastmath") or False,
        "launch_bounds": options.get("launch_bounds"),
    }


def linking(options: Mapping[str, Any], compute_capability: tuple[int, int]) -> dict[str, Any]:
    return {
        "arch": "sm_{}{}".format(*compute_capability),
        "link_time_optimization": True,
        "max_register_count": options.get("max_registers"),
    }
