"""Checks of scalar arguments, with errors that name the argument."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_) and not (isinstance(value, int) and value in (0, 1)):
        raise TypeError(f"{name} is a {type(value).__name__}: pass True or False")
    return bool(value)


def integer(name: str, value: Any) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise TypeError(f"{name} is {value!r}: pass an integer")
    return int(value)


def finite(name: str, value: Any) -> float:
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{name} is {value!r}: pass a number")
    if not math.isfinite(value):
        raise ValueError(f"{name} is {value}: pass a finite number")
    return float(value)
