"""Every released import path, name, parameter and flag is still there."""

import importlib
import inspect
import re
from functools import partial
from itertools import groupby
from pathlib import Path

import pytest
import typer

import fa_course as fa
from fa_course.cli import app

LINES = Path(__file__).with_name("names.txt").read_text(encoding="utf-8").splitlines()
MODULES = {module: list(lines)[1:] for module, lines in groupby(LINES, key=lambda line: line.partition(":")[0])}

COMMAND_LINES = [
    "doctor",
    "lab --dir lessons --copy-only --solutions --port 8899 --browser",
    "lab --no-solutions --no-browser",
    "check attention naive padded --seed 1",
    "bench attention naive padded --shape 1,1,64,64 --shape 1,1,128,64 --name main --option causal=true",
    "bench matmul --precision fp16 --peers --json out.json --csv out.csv",
    "bench --no-peers --load in.json --list",
    "bench --record --update --check --folder results",
    "profile attention masked --shape 1,1,64,64 --precision fp16 --causal --emulator-only",
    "grade class --csv marks.csv --timeout 60 --cell-timeout 10 --jobs 2",
]
STEPS = {
    "attention": "naive coalesced online_softmax shared_tiles flash_v1 register_tiles shared_reuse vectorized padded "
    "double_buffered half_precision tensor_cores register_softmax async_pipeline masked masked_fp32 tuned "
    "unfused_naive unfused wide_naive wide_warp wide_tiled wide_vectorized wide_tensor_cores",
    "softmax": "naive warp_online block_online",
    "transpose": "naive tiled padded",
    "matmul": "naive coalesced tiled coarsened4 coarsened8 register_tiles double_buffered tensor_cores async_pipeline",
    "rope": "unfused fused",
    "geglu": "unfused fused",
    "ablation": "none vectors tensor_cores async_copy vectors+tensor_cores vectors+async_copy tensor_cores+async_copy "
    "vectors+tensor_cores+async_copy",
    "tiles": "4x16x64-2 8x16x64-2 4x32x32-2 4x32x48-2 4x32x64-2 4x32x128-2 4x32x48-3 4x32x64-3",
}


def resolve(module, path):
    """What a user gets by that name: for a method, with `self` filled in."""
    name, _, member = path.partition(".")
    found = getattr(module, name)
    if not member:
        return found
    if found is fa.Step:
        return getattr(fa.step("attention", "masked"), member)
    if any(member in inspect.get_annotations(base) for base in found.__mro__):
        return None  # a field, which only an instance has
    is_method = inspect.isfunction(inspect.getattr_static(found, member))
    return partial(getattr(found, member), None) if is_method else getattr(found, member)


def require_parameters(function, released):
    """Raise unless every call that fitted the released parameters fits, and gives each argument the same name."""
    old = inspect.signature(eval(f"lambda {released}: None")).parameters.values()
    new = inspect.signature(getattr(function, "py_func", function))
    positional = [p.name for p in old if p.kind <= p.POSITIONAL_OR_KEYWORD]
    keywords = {p.name: None for p in old if p.kind == p.KEYWORD_ONLY}
    kinds = {p.kind for p in new.parameters.values()}
    if lost := [str(p) for p in old if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.kind not in kinds]:
        raise TypeError(f"{lost[0]} is gone")
    if list(new.parameters)[: len(positional)] != positional:
        raise TypeError(f"the parameters are now {new}")
    new.bind(*positional, **keywords)
    new.bind(**{p.name: None for p in old if p.default is p.empty and p.name in (*positional, *keywords)})


@pytest.mark.parametrize("name", MODULES)
def test_a_released_module_has_its_names_and_their_parameters(name):
    module, broken = importlib.import_module(name), []
    for line in MODULES[name]:
        path, parameters = re.fullmatch(r".*?:([\w.]+)(?:\((.*)\))?", line).groups()
        try:
            found = resolve(module, path)
            if parameters is not None:
                require_parameters(found, parameters)
        except (AttributeError, TypeError) as error:
            broken.append(f"{line}: {error}")
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    "changed",
    [lambda b, a=0, *, c=0: 0, lambda a, b, *, c=0: 0, lambda a, b=0: 0, lambda a, *, b=0, c=0: 0],
    ids=["reordered", "now required", "dropped", "now keyword-only"],
)
def test_changed_parameters_are_noticed(changed):
    require_parameters(lambda a, b=0, more=0, *, c=0: 0, "a, b=..., *, c=...")
    with pytest.raises(TypeError):
        require_parameters(changed, "a, b=..., *, c=...")


@pytest.mark.parametrize("ladder", STEPS)
def test_the_released_steps_keep_their_names_and_order(ladder):
    released = STEPS[ladder].split()
    assert [name for name in fa.steps(ladder) if name in released] == released


@pytest.mark.parametrize("line", COMMAND_LINES)
def test_a_released_command_line_is_understood(line):
    """Parsed, and not run. An unknown flag or a spare argument raises."""
    command, *arguments = line.split()
    typer.main.get_command(app).commands[command].make_context(command, arguments)
