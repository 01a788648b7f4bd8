"""A script that `restamp` runs in some version of the package, to see what that version launches.

It reads jobs as JSON and writes their launches. It may use only what the package has released, by its released paths.
"""

import hashlib
import importlib
import itertools
import json
import os
import struct
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

import fa_course as fa
from fa_course.hardware import Device
from fa_course.kernels.step import DTYPES
from fa_course.ops.dispatch import plan_case
from fa_course.runtime import GpuArray, compiler

APART = 2**48  # bytes between the made-up addresses of two buffers
NOT_CODE = (b".shstrtab", b".strtab", b".symtab", b".note", b".debug", b".rela.debug", b".rel.debug", b".nv.merc")
NO_BYTES = 8  # the type of an ELF section that only has a size, as shared memory does


def own_fingerprint() -> Any:
    """The `fingerprint` that came with this script, so that both versions are held to one measure."""
    package = sys.modules["restamping"] = ModuleType("restamping")
    package.__path__ = [str(Path(__file__).parents[2])]
    return importlib.import_module("restamping.fingerprint").fingerprint


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def machine_code(cubin: bytes) -> str:
    """A hash of a cubin's instructions, constants and use of resources, without its symbols' names."""
    (table,), (size, count, names) = struct.unpack_from("<Q", cubin, 0x28), struct.unpack_from("<3H", cubin, 0x3A)
    headers = [struct.unpack_from("<II4Q", cubin, table + size * number) for number in range(count)]
    sections = [
        (kind, length, b"" if kind == NO_BYTES else cubin[start : start + length])
        for name, kind, _, _, start, length in headers
        if not cubin.startswith(NOT_CODE, headers[names][4] + name)
    ]
    return digest(repr(sorted(sections)).encode())


@contextmanager
def empty_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, FA_COURSE_CACHE=folder):
        yield


@contextmanager
def compiler_that_echoes() -> Iterator[None]:
    """Makes `compiler.cubin` return what it asks of the compiler and the linker: the types and every flag."""

    def compile_all(function: Any, signature: Any, **flags: Any) -> Any:
        return [repr((signature, sorted(flags.items()))).encode()], None

    def linker(*objects: Any, options: Any) -> Any:
        asked = [bytes(one.code) for one in objects], options
        return SimpleNamespace(
            link=lambda target: SimpleNamespace(code=repr((asked, target)).encode()), get_info_log=str
        )

    with empty_cache(), mock.patch("numba.cuda.compile_all", compile_all), mock.patch("cuda.core.Linker", linker):
        yield


class Buffers:
    """Arrays with made-up addresses, from which a launch's arguments can be told apart."""

    def __init__(self) -> None:
        self.names: list[str | None] = [None]
        self.scratches = itertools.count()

    def new(self, shape: tuple[int, ...], dtype: Any, name: str | None = None) -> GpuArray:
        self.names.append(name)
        return GpuArray((len(self.names) - 1) * APART, tuple(shape), np.dtype(dtype), allocate=self.new)

    def table(self, make: Any, *args: Any) -> GpuArray:
        table = make(*args)
        return self.new(table.shape, table.dtype, f"table {digest(table.tobytes())}")

    def describe(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return [self.describe(item) for item in value]
        if not isinstance(value, GpuArray):
            return np.asarray(value).dtype.name, np.asarray(value).tobytes().hex()
        number, offset = divmod(value.pointer, APART)
        self.names[number] = self.names[number] or f"scratch {next(self.scratches)}"  # in the order of their use
        return self.names[number], offset, value.dtype.name, value.shape, value.strides


def planned(job: dict[str, Any], device: Device, buffers: Buffers) -> tuple[str, list[Any]]:
    """This version's own stamp for a job's code, and the job's launches."""
    dtype, shape = DTYPES[job["precision"]], tuple(job["shape"])

    def operands(*shapes: tuple[int, ...]) -> list[GpuArray]:
        return [buffers.new(one, dtype, f"operand {number}") for number, one in enumerate(shapes)]

    if not job["step"]:
        probes, recorded = (importlib.import_module(f"fa_course.bench.{name}") for name in ("probes", "recorded"))
        copy = probes.copying(*operands(shape, shape))
        decays = [copy._replace(kernel=kernel) for kernel in (probes.decay_float32, probes.decay_float64)]
        return recorded.demo_hash(), [copy, *decays]
    operation, case = fa.ops.operation(job["ladder"]), fa.ops.Case(shape, job["options"])
    arrays = operands(*operation.input_shapes(shape), operation.output_shape(case))
    launches = plan_case(operation, job["step"], case, job["precision"], device, arrays)[1]
    return importlib.import_module("fa_course.bench.hashing").step_hash(fa.step(job["ladder"], job["step"])), launches


def answer(job: dict[str, Any], fingerprint: Any) -> dict[str, Any]:
    """A launch's "kernel" is all that the compiler is given, or its machine code if `job["compile"]` lists it."""
    limits = {one.name: job["device"][one.name] for one in fields(Device) if one.name in job["device"]}
    limits["compute_capability"] = tuple(limits["compute_capability"])
    device = Device(**limits)
    buffers = Buffers()
    # The user's cache may hold tiles that a search chose.
    with empty_cache(), mock.patch.object(GpuArray, "new_constant", buffers.table):
        stamp, launches = planned(job, device, buffers)
    described = []
    for number, launch in enumerate(launches):
        recipe = launch.kernel, compiler.signature_of(launch.args), device.compute_capability
        if number in job.get("compile", ()):
            kernel = machine_code(compiler.cubin(*recipe))
        else:
            with compiler_that_echoes():
                kernel = f"{fingerprint(launch.kernel)} {digest(compiler.cubin(*recipe))}"
        grid, block = ([*map(int, np.atleast_1d(size)), 1, 1][:3] for size in (launch.grid, launch.block))
        arguments = buffers.describe(tuple(launch.args))
        sizes = {"grid": grid, "block": block, "shared memory": int(launch.shared_bytes), "arguments": arguments}
        described.append(sizes | {"kernel": kernel})
    return {"stamp": stamp, "launches": described}


def main(tree: str, output: str) -> None:
    if not Path(fa.__file__).resolve().is_relative_to(Path(tree).resolve()):
        sys.exit(f"Python imports {fa.__file__}, and not the package in {tree}")
    warnings.simplefilter("ignore")
    fingerprint, answers = own_fingerprint(), []
    for job in json.load(sys.stdin):
        try:
            answers.append(answer(job, fingerprint))
        except Exception as error:  # the other jobs still get their answers
            answers.append({"error": f"{type(error).__name__}: {error}".splitlines()[0]})
    Path(output).write_text(json.dumps(answers), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
