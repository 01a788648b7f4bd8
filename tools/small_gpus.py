"""Check and choose the tensor-core steps' tiles for GPUs that are not at hand.

    python tools/small_gpus.py reports [sm_75 ...]   registers, spills and warps; needs NVIDIA's compiler, and no GPU
    python tools/small_gpus.py tiles [sm_75 ...]     time `tuned`'s candidates here, at each profile's occupancy

`tiles` asks for so much shared memory that a multiprocessor holds as many blocks as the profile's would, and uses plain
copies where the profile has no async ones. Clocks, tensor cores, caches and DRAM remain those of the GPU in use, so the
times rank the tiles, and are not the other card's.
"""

import argparse
import statistics
from collections.abc import Iterator
from functools import cache

from numba import cuda

import fa_course as fa
from fa_course.bench import timing
from fa_course.bench.timing import stopwatch
from fa_course.bench.timing.workload import Workload
from fa_course.hardware import PROFILES, Array, Device, default_device, load16, store16
from fa_course.kernels.attention import STEPS
from fa_course.kernels.attention.parts.tile_choices import CANDIDATES, Tiles, shipped_tiles
from fa_course.kernels.common.warp import WARP
from fa_course.kernels.step import Launch, Step
from fa_course.ops import Case
from fa_course.ops.attention import ATTENTION
from fa_course.ops.prepare import obstacle_to, prepare_case

HEAD_DIMS = (64, 128)
FEWEST_WARPS = 8  # on a multiprocessor: two for each scheduler
SMALLER_THAN_AN_H100 = ("sm_75", "sm_89", "sm_80")  # one for each size of shared memory


def cases(head_dim: int) -> list[Case]:
    """Short and long sequences, causal and not."""
    shapes = [(16384 // n, 1024 // head_dim, n, head_dim) for n in (1024, 4096)]
    return [Case(shape, options) for shape in shapes for options in ({}, {"causal": True})]


def tensor_core_steps(device: Device, head_dim: int) -> Iterator[Step]:
    shapes = ATTENTION.input_shapes(cases(head_dim)[0].shape)
    for step in STEPS.values():
        if "tensor_cores" in step.requires and not obstacle_to(step, shapes, device):
            yield step


def print_reports(device: Device, head_dim: int) -> bool:
    """Returns whether every step has enough warps and no spills."""
    good = True
    for step in tensor_core_steps(device, head_dim):
        report = fa.compiler_report(step, shape=cases(head_dim)[0].shape, architecture=device)
        fine = report.warps_per_multiprocessor >= FEWEST_WARPS and not report.stack_bytes
        figures = f"{report.registers} registers, {report.stack_bytes} bytes spilled"
        print(f"  {step.name:18} {report.warps_per_multiprocessor:2} warps, {figures}{'' if fine else '  FAILS'}")
        good &= fine
    return good


@cuda.jit(device=True, forceinline=True)
def plain_copy(to: Array, to_index: tuple, source: Array, source_index: tuple) -> None:
    store16(to, to_index, load16(source, source_index))


def blocks_on(device: Device, tiles: Tiles, head_dim: int) -> int:
    """How many blocks its shared memory and its places for threads allow. Registers are the same on every GPU."""
    by_threads = device.threads_per_multiprocessor // (tiles.warps * WARP)
    return min(device.blocks_that_fit(tiles.shared_bytes(head_dim)), by_threads)


@cache
def contenders(device: Device, head_dim: int) -> dict[Tiles, Step]:
    """`tuned` with each of the candidates that give the device enough warps."""
    swap = {} if device.has_async_copy else {"copy_async": plain_copy}
    return {
        tiles: STEPS["tuned"].replace(name=tiles.name, settings={"tiles": tiles}, swap=swap)
        for tiles in CANDIDATES
        if tiles.fits(head_dim, device) and blocks_on(device, tiles, head_dim) * tiles.warps >= FEWEST_WARPS
    }


def held_to(blocks: int, launch: Launch, gpu: Device) -> Launch:
    """A launch with so much shared memory that a multiprocessor of `gpu` has no room for one block more."""
    too_much = gpu.shared_bytes_per_multiprocessor // (blocks + 1) + 1
    return launch._replace(shared_bytes=max(launch.shared_bytes, too_much))


def print_times(device: Device, head_dim: int) -> None:
    """Each candidate is checked against float64, and then they take turns."""
    gpu, steps = default_device(), contenders(device, head_dim)
    rates: dict[Tiles, list[float]] = {tiles: [] for tiles in steps}
    for case in cases(head_dim):
        workload, stopwatches = Workload(ATTENTION, case, "fp16", gpu), []
        for tiles, step in steps.items():
            sets = workload.bind(prepare_case(ATTENTION, step, case, "fp16", gpu))
            sets = [[held_to(blocks_on(device, tiles, head_dim), one, gpu) for one in launches] for launches in sets]
            workload.poison()
            stopwatch.run(*sets[0])
            workload.check(step)
            stopwatches.append(stopwatch.stopwatch_of(*sets))
        for tiles, rounds in zip(steps, timing.time_rounds(stopwatches, round_ms=4), strict=True):
            rates[tiles].append(ATTENTION.flops(case) / statistics.median(rounds) / 1e9)
    for tiles in sorted(rates, key=lambda tiles: -statistics.geometric_mean(rates[tiles])):
        mark = "  shipped" if tiles == shipped_tiles(head_dim, device) else ""
        print(f"  {tiles.name:11} {statistics.geometric_mean(rates[tiles]):4.0f} TFLOP/s on {gpu.name}{mark}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("reports", "tiles"))
    parser.add_argument("profiles", nargs="*", help=f"any of {', '.join(PROFILES)}")
    arguments, good = parser.parse_args(), True
    if unknown := set(arguments.profiles) - PROFILES.keys():
        parser.error(f"{min(unknown)} is not one of {', '.join(PROFILES)}")
    if arguments.what == "tiles" and fa.backend() != "gpu":
        parser.error("timing tiles takes a GPU")
    for name in arguments.profiles or (PROFILES if arguments.what == "reports" else SMALLER_THAN_AN_H100):
        for head_dim in HEAD_DIMS:
            print(f"Planned for the {PROFILES[name].name} ({name}), d = {head_dim}", flush=True)
            if arguments.what == "reports":
                good &= print_reports(PROFILES[name], head_dim)
            else:
                print_times(PROFILES[name], head_dim)
    return 0 if good else 1


if __name__ == "__main__":
    raise SystemExit(main())
