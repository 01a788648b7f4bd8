"""What Hopper's primitives need of the runtime: NVIDIA's headers for their C, and the bytes of a tensor map."""

import ctypes
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fa_course.hardware.hopper import LINE
from fa_course.hardware.hopper.tiles import map_fault

from . import driver
from .layout import ALIGNMENT, Shape

ARCHITECTURE = "sm_90a"  # code for it runs on no later GPU
MAP_BYTES = 128
NO_HEADERS = "CUTLASS's headers, which `fa-course install hopper` adds"


@cache
def cutlass_headers() -> Path | None:
    """The folder of CUTLASS's headers, if they are installed. The package itself is never imported."""
    spec = find_spec("cutlass_library")
    folders = [Path(place, "source", "include") for place in (spec and spec.submodule_search_locations) or ()]
    return next((folder for folder in folders if (folder / "cute").is_dir()), None)


def compile_shims(source: str) -> bytes:
    """The C of `hardware.hopper.shims`, ready to link."""
    from cuda.core import Program, ProgramOptions
    from cuda.pathfinder import find_nvidia_header_directory

    if cutlass_headers() is None:
        raise RuntimeError(f"This kernel uses Hopper's primitives, and cannot be compiled without {NO_HEADERS}.")
    cccl = Path(find_nvidia_header_directory("cccl"))
    folders = find_nvidia_header_directory("cudart"), cccl, cccl.parent, cutlass_headers()
    options = ProgramOptions(
        arch=ARCHITECTURE,
        std="c++17",
        link_time_optimization=True,
        relocatable_device_code=True,
        device_as_default_execution_space=True,
        include_path=[*map(str, folders)],
    )
    return bytes(Program(source, "c++", options).compile("ltoir").code)


@lru_cache(maxsize=1024)
def encode_map(shape: Shape, strides: Shape, itemsize: int, pointer: int, rows: int) -> bytes:
    """The driver's description of an array. A model's tensors come back to the same addresses, so it is kept."""
    if fault := map_fault(shape, strides, itemsize, pointer, rows):
        raise ValueError(f"Cannot make a TensorMap of an array of shape {shape}: {fault}.")
    api = driver.api()
    outer = [stride if n > 1 else ALIGNMENT for n, stride in zip(shape[:-1], strides, strict=False)]
    box = [LINE // itemsize, rows, *[1] * (len(shape) - 2)]
    element = "FLOAT32" if itemsize == 4 else f"UINT{8 * itemsize}"  # a copy moves bits; only add_tile_out reads them
    found: Any = driver.call(
        "cuTensorMapEncodeTiled",
        getattr(api.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
        len(shape),
        pointer,
        [*map(api.cuuint64_t, reversed(shape))],
        [*map(api.cuuint64_t, reversed(outer))],
        [*map(api.cuuint32_t, box)],
        [api.cuuint32_t(1)] * len(shape),
        api.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        api.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        api.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        api.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return ctypes.string_at(found.getPtr(), MAP_BYTES)
