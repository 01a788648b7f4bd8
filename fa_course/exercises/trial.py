"""One case of a task: its arguments, and what is wrong with them once a kernel has run."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fa_course.emulator import Trace

from .task import Sizes, Task, call_with_sizes
from .verdict import Verdict

TOLERANCE = {"fp32": 1e-4, "fp16": 4e-3}
# Outputs start as NaNs that no arithmetic makes, so that an element never written differs from one written as NaN.
POISON = {2: 0x7E5A, 4: 0x7FC5A5A5, 8: 0x7FF8A5A5A5A5A5A5}

LaunchRule = Callable[..., Any] | tuple[Any, ...]


class Trial:
    def __init__(self, task: Task, sizes: Sizes, seed: int) -> None:
        self.task, self.sizes, self.seed = task, sizes, seed
        self.originals = as_tuple(task.inputs(task.generator(seed), **sizes))
        self.inputs = [value.copy() if isinstance(value, np.ndarray) else value for value in self.originals]
        with np.errstate(all="ignore"):
            self.expected = [np.atleast_1d(array) for array in as_tuple(task.spec(*map(_widened, self.originals)))]
        dtypes = task.out_dtype if isinstance(task.out_dtype, tuple) else [task.out_dtype] * len(self.expected)
        self.outputs = [self._fresh(a.shape, np.dtype(dtype)) for a, dtype in zip(self.expected, dtypes, strict=True)]
        values = [*self.inputs, *self.outputs]
        self.args, self.shapes = task.arguments(values), [np.shape(value) for value in values]
        halves = any(getattr(arg, "dtype", None) == np.float16 for arg in values)
        self.tolerance = TOLERANCE["fp16" if halves else "fp32"] if task.tolerance is None else task.tolerance

    def configuration(self, launch: LaunchRule) -> tuple[Any, ...]:
        return configuration_of(launch, self.sizes)

    def fault(self, names: Sequence[str], trace: Trace | None = None) -> Verdict | None:
        """The first thing wrong with the arguments after a launch. `names` are the kernel's parameters."""
        for name, before, after in zip(names, self.originals, self.inputs, strict=False):
            if isinstance(before, np.ndarray) and (changed := _bits(before) != _bits(after)).any():
                advice = f"Keep values that change in a variable, and store only into `{names[-1]}`."
                return Verdict("changed_input", f"The kernel overwrote {_some(name, changed)}.", advice)
        for name, out, expected in zip(names[len(self.inputs) :], self.outputs, self.expected, strict=True):
            unwritten, nan = self._unwritten(name, out, trace), self._nan(name, out, expected, trace)
            for found in (unwritten, nan, self._wrong(name, out, expected)):
                if found is not None:
                    return found
        return None

    def _fresh(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if self.task.out_starts_at is not None:
            return np.full(shape, self.task.out_starts_at, dtype)
        bits = POISON[dtype.itemsize] if dtype.kind == "f" else int("A5" * dtype.itemsize, 16)
        return np.full(shape, bits, f"u{dtype.itemsize}").view(dtype)

    def _unwritten(self, name: str, out: np.ndarray, trace: Trace | None) -> Verdict | None:
        untouched = _bits(out) == _bits(self._fresh(out.shape, out.dtype))
        if trace and name in trace.arrays:  # `out[i] += x` is a write, though it leaves the poison in place
            untouched &= trace.arrays[name].last_writer.reshape(out.shape) < 0
        if untouched.all():
            advice = f"A kernel returns nothing: it stores its results, as in `{name}[...] = value`."
            return Verdict("unwritten", f"The kernel wrote nothing to `{name}`.", advice)
        if untouched.any() and self.task.out_starts_at is None:
            advice = "Work out which thread should store that element, and follow it through your indices and guards."
            return Verdict("unwritten", f"The kernel never wrote {_some(name, untouched)}.", advice)
        return None

    def _nan(self, name: str, out: np.ndarray, expected: np.ndarray, trace: Trace | None) -> Verdict | None:
        nan = np.isnan(out) & ~np.isnan(expected)
        if not nan.any():
            return None
        advice = (
            "NaN comes from 0 / 0, inf - inf, inf / inf or 0 * inf. Look for an `exp` that overflows, or an empty sum."
        )
        counters = trace.by_array.get(name) if trace else None
        if self.task.out_starts_at is None and counters and (counters.global_load_requests or counters.atomics):
            advice = (
                f"The kernel reads `{name}`, which starts as NaN here, as it may start as anything on a GPU. "
                "Add up in a variable, and store the total."
            )
        return Verdict("nan", f"The kernel wrote NaN to {_some(name, nan)}.", advice)

    def _wrong(self, name: str, out: np.ndarray, expected: np.ndarray) -> Verdict | None:
        finite = expected[np.isfinite(expected)].astype(np.float64)
        typical = np.sqrt(np.mean(finite**2)) if finite.size else 0.0
        tolerance = self.tolerance if out.dtype.kind == "f" else 0
        with np.errstate(all="ignore"):
            wrong = ~np.isclose(out.astype(np.float64), expected, tolerance, tolerance * typical, equal_nan=True)
        if not wrong.any():
            return None
        index = _first(wrong)
        message = (
            f"The kernel is wrong at {_some(name, wrong)}. It wrote {out[index]:.5g} there, "
            f"and NumPy gives {expected[index]:.5g}."
        )
        return Verdict("wrong", message, _pattern(out.astype(np.float64), expected, wrong))


def configuration_of(launch: LaunchRule, sizes: Sizes) -> tuple[Any, ...]:
    """What goes between a launch's square brackets."""
    given = call_with_sizes(launch, sizes) if callable(launch) else launch
    if not isinstance(given, tuple | list) or not 2 <= len(given) <= 4:
        raise ValueError(f"it gave {given!r}, not (grid, block)")
    return given[0], given[1], 0, given[-1] if len(given) > 2 else 0


def _pattern(out: np.ndarray, expected: np.ndarray, wrong: np.ndarray) -> str:
    """Advice from how the values are wrong."""
    with np.errstate(all="ignore"):
        ratios = out[wrong] / expected[wrong]
        if np.isinf(out[wrong]).any():
            return (
                "An infinity comes from an overflow, a division by zero, or a starting value that was never replaced."
            )
        if not out[wrong].any():
            return "Every wrong element is zero. Does the loop that adds to it run, and is it the total that you store?"
        if ratios.size > 3 and np.allclose(ratios, ratios[0], rtol=1e-3, atol=0):
            return f"Every wrong element is {ratios[0]:.4g} times the right one: look for a missing or extra factor."
        if out.size > 3 and np.allclose(np.sort(out, axis=None), np.sort(expected, axis=None), 1e-3, 1e-6):
            return "The values are right, but in the wrong places: look at the indices of the store."
    return "Follow the threads that compute that element. `print` works in a kernel, and what it prints is shown here."


def as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def _widened(value: Any) -> Any:
    return value.astype(np.float64) if isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "f" else value


def _bits(array: np.ndarray) -> np.ndarray:
    return array.view(f"u{array.itemsize}")


def _first(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(mask.argmax(), mask.shape)))


def _some(name: str, mask: np.ndarray) -> str:
    """Such as "3 of the 8 elements of `out`, starting with `out[5]`"."""
    first, count = f"`{name}[{', '.join(map(str, _first(mask)))}]`", int(mask.sum())
    if count == 1:
        return first
    return f"{'all' if mask.all() else f'{count:,} of the'} {mask.size:,} elements of `{name}`, starting with {first}"
