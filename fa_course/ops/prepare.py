"""From a call's specs to its plan: validate, pick a step, and lay out its buffers. Each kind of call does this once."""

import math
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from fa_course.emulator.arguments import check_configuration
from fa_course.hardware import Device, backend
from fa_course.hardware.dtypes import DTYPES, PRECISIONS
from fa_course.kernels.common import strided_copy
from fa_course.kernels.step import WHAT_A_PLAN_RETURNS, Launch, Step
from fa_course.runtime import Plan, Spec, missing_features
from fa_course.runtime.layout import ALIGNMENT, Buffer, View

from .base import AUTO, Case, Operation, Shape

MOST_PLANS = 1024
_plans: dict[Hashable, Plan] = {}
forget = _plans.clear


def prepare(
    operation: Operation, step: str | Step | None, specs: Mapping[str, Spec], options: Mapping[str, Any], device: Device
) -> Plan:
    """The plan of a call. `specs` has the inputs by name, and any outputs that the caller brings."""
    key = operation, step, device, *specs.items(), *options.items(), *map(type, options.values())
    try:
        return _plans[key]
    except (KeyError, TypeError):  # what cannot be hashed is about to get a better error
        pass
    plan = _plan(operation, None if step is None else operation.step(step), specs, options, device)
    if len(_plans) >= MOST_PLANS:
        forget()
    with suppress(TypeError):
        _plans[key] = plan
    return plan


def prepare_case(operation: Operation, step: str | Step, case: Case, precision: str, device: Device) -> Plan:
    """The plan for a case on GPU arrays in its layout. `step` may be `AUTO`."""
    names, dtype = (*operation.input_names, operation.outputs[0].name), DTYPES[precision]
    shapes = zip(names, (*operation.input_shapes(case.shape), operation.output_shape(case)), strict=True)
    specs = {name: View(0, shape, dtype, operation.strides(case, shape, dtype.itemsize)).spec for name, shape in shapes}
    if specs[names[-1]].strides is None:  # as the plan would make it, in whichever type
        del specs[names[-1]]
    specs |= {
        one.name: Spec(specs[one.name].shape, one.dtype) for one in operation.inputs if one.dtype and one.name in specs
    }
    return prepare(operation, None if step == AUTO else step, specs, case.options, device)


def _plan(
    operation: Operation, wanted: Step | None, specs: Mapping[str, Spec], options: Mapping[str, Any], device: Device
) -> Plan:
    if device.ordinal is not None and backend() != "gpu":
        first = operation.input_names[0]
        raise ValueError(f"{first} is on a GPU, but the emulator is in use: unset FA_COURSE_BACKEND, or pass host data")
    shapes = [specs[name].shape for name in operation.input_names]
    optional = {one.name: specs[one.name] for one in operation.inputs if one.keyword and one.name in specs}
    first_shape, options = operation.validate(*shapes, **options, **optional)
    precision = precision_of(operation, wanted, specs)
    dtypes = {one.name: one.dtype or DTYPES[precision] for one in (*operation.inputs, *operation.outputs)}
    dtypes |= {one.name: specs[one.name].dtype for one in operation.inputs if one.as_is and one.name in specs}
    strided = any(_has_gaps(spec, device) for name, spec in specs.items() if name not in optional)
    step, fallback = choose_step(operation, wanted, precision, shapes, options, device, strided)

    runner = "this call" if wanted is None else f"step {wanted.name!r}"
    inputs = {n: _input(n, specs[n], dtypes[n], step, runner, device) for n in (*operation.input_names, *optional)}
    output_shapes = operation.output_shapes(first_shape, shapes, options)
    outputs = {n: _output(n, specs.get(n), Spec(shape, dtypes[n])) for n, shape in output_shapes.items()}

    if saved := step.beside_plan("saved_settings"):
        options = {**options, **saved(shapes, device)}
    plan = Plan(step, device, inputs, outputs, [], [], fallback)
    plan.launches.extend(_launches(operation, plan, options))
    if step.own:
        _check_own(plan)
    return plan


def choose_step(
    operation: Operation,
    wanted: Step | None,
    precision: str,
    shapes: Sequence[Shape],
    options: Mapping[str, Any],
    device: Device,
    strided: bool = False,
) -> tuple[Step, tuple[str, str, str] | None]:
    """The step that runs a validated call, and what to warn of if that is a fallback."""
    choose = operation.choose_strided if strided else operation.choose
    step = wanted = wanted or operation.step(choose(precision, shapes, options, device))
    if refused := operation.refusal(step, shapes, options):
        better = operation.choose(step.precision, shapes, options, device)
        fix = "name it in your plan's parameters, or in replace(takes=...)" if step.own else f"use step={better!r}"
        raise ValueError(f"step {step.name!r} does not take {refused}: {fix}, or leave step out")
    why = None
    while obstacle := obstacle_to(step, shapes, device, precision):
        if step.fallback is None:
            raise ValueError(f"{obstacle}, and step {step.name!r} has no fallback: use another step")
        why, step = why or obstacle, step.family[step.fallback]
        if precision not in step.precisions or operation.refusal(step, shapes, options):  # it takes fewer calls
            step = operation.step(choose(precision, shapes, options, device))
    return step, (why, wanted.name, step.name) if why else None


def obstacle_to(step: Step, shapes: Sequence[Shape], device: Device, precision: str | None = None) -> str | None:
    """Why a step's kernel cannot run a problem on a device, or None."""
    if lacking := missing_features(step.requires, device):
        return f"{device.name} lacks {lacking}"
    if precision == "bf16" and "tensor_cores" in step.requires and not device.has_bf16_tensor_cores:
        return f"{device.name} lacks tensor cores for bfloat16"
    obstacle = step.beside_plan("obstacle") or step.packaged.beside_plan("obstacle")
    return obstacle(shapes, device) if obstacle else None


def precision_of(operation: Operation, wanted: Step | None, specs: Mapping[str, Spec]) -> str:
    """That of the inputs if they agree, and else fp32; but always one that a named step has."""
    found = {PRECISIONS.get(specs[one.name].dtype.type) for one in operation.inputs if not (one.dtype or one.keyword)}
    precision = len(found) == 1 and next(iter(found)) or "fp32"
    if wanted is None:
        return precision if any(precision in step.precisions for step in operation.steps.values()) else "fp32"
    if precision in wanted.precisions:
        return precision
    if "bf16" in found and wanted.precision == "fp16":
        raise TypeError(
            f"step {wanted.name!r} runs in float16, which lacks the range of bfloat16: leave step out, or convert "
            "the inputs yourself"
        )
    return wanted.precision


def _has_gaps(spec: Spec, device: Device) -> bool:
    """Whether an array has dense rows and is not dense itself. Host data is packed on its way to a GPU."""
    stays = not spec.on_host or device.ordinal is None
    return stays and spec.strides is not None and spec.strides[-1] == spec.dtype.itemsize


def _input(name: str, spec: Spec, dtype: Any, step: Step, runner: str, device: Device) -> Spec:
    """An input as the plan gets it. Host data is converted on its way, so it needs no copy by a kernel."""
    if spec.on_host:
        kept = device.ordinal is None and spec.dtype == dtype and _takes_in_place(step, spec)
        return spec if kept else Spec(spec.shape, dtype, on_host=True)
    if spec.dtype != dtype:
        raise TypeError(f"{name} is {spec.dtype} on the GPU, and {runner} runs in {dtype}: convert it first")
    return spec


def _output(name: str, given: Spec | None, needed: Spec) -> Spec:
    if given is None:
        return needed
    if given.shape != needed.shape:
        raise ValueError(f"{name} has shape {given.shape}: pass one of the result's shape, {needed.shape}")
    if given.dtype != needed.dtype:
        raise TypeError(f"{name} is {given.dtype}: pass one of the result's type, {needed.dtype}")
    return needed if given.on_host else given


def _takes_in_place(step: Step, spec: Spec) -> bool:
    """Any step takes a dense array. One that takes strides needs only rows that are dense and aligned."""
    if spec.strides is None:
        return spec.aligned
    outer = [stride for stride, n in zip(spec.strides[:-1], spec.shape, strict=False) if n > 1]
    rows = spec.strides[-1] == spec.dtype.itemsize and all(stride > 0 and not stride % ALIGNMENT for stride in outer)
    return "strides" in step.takes and spec.aligned and rows and len(spec.shape) <= step.axes + 1


def _launches(operation: Operation, plan: Plan, options: Mapping[str, Any]) -> list[Launch]:
    """The step's launches, between the copies to and from scratch for whatever it cannot take where it lies."""
    specs = {**plan.inputs, **plan.outputs}
    given = {name: Buffer(name, spec, plan.workspace) for name, spec in specs.items()}
    results = [given[name] for name in plan.outputs if given[name].size]
    if not results or not all(math.prod(specs[name].shape) for name in operation.input_names):  # a sum over nothing
        on_host = specs[operation.input_names[0]].on_host
        blanks = {one.name: one.blank for one in operation.outputs}
        return [] if on_host else [one for out in results for one in strided_copy.fill(out, blanks[str(out.region)])]
    kept = {one.name for one in operation.inputs if one.as_is}
    kept |= {name for name, spec in specs.items() if _takes_in_place(plan.step, spec)}
    used = {name: array if name in kept else array.new_empty(array.shape, array.dtype) for name, array in given.items()}
    before = [one for n in plan.inputs if used[n] is not given[n] for one in strided_copy.plan(given[n], used[n])]
    after = [one for n in plan.outputs if used[n] is not given[n] for one in strided_copy.plan(used[n], given[n])]
    operands = [one for one in (*operation.inputs, *operation.outputs) if one.name in used]
    options = {**options, **{one.name: used[one.name] for one in operands if one.keyword}}
    positional = [used[one.name] for one in operands if not one.keyword]
    return before + operation.launches(plan.step, positional, plan.device, options) + after


def _check_own(plan: Plan) -> None:
    """Refuse a learner's launches that would crash a GPU's driver, or leave an output unwritten."""
    opening = f"the plan of step {plan.step.name!r}"
    for kernel, grid, block, shared_bytes, args in plan.launches:
        check_configuration(kernel, (grid, block, 0, shared_bytes))
        for position, arg in enumerate(args, 1):
            if not isinstance(arg, Buffer | tuple | int | float | None) and getattr(arg, "shape", None) != ():
                kind = "an array of its own" if isinstance(arg, View) or hasattr(arg, "shape") else f"{arg!r:.40}"
                raise TypeError(
                    f"{opening} passes {kind} as argument {position}. {WHAT_A_PLAN_RETURNS}, whose args are numbers, "
                    "the plan's arrays, or arrays from `scratch` and `constant` in fa_course.kernels.step."
                )
    if plan.launches and (unused := plan.outputs.keys() - {buffer.region for buffer in plan.buffers()}):
        raise ValueError(f"{opening} passes {min(unused)} to no kernel. {WHAT_A_PLAN_RETURNS}, which write it.")
