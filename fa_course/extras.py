"""What to ask of pip, to add one of the course's extras to this environment.

pip forgets which extras it installed. Asked for PyTorch alone, it takes the newest, and with it CUDA 13 in place of
CUDA 12. So the request also names what must stay.
"""

import importlib.metadata
import tomllib
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

from . import packages

CHECKOUT = Path(__file__).resolve().parent.parent / "pyproject.toml"
COMPILERS = {"cu12": "nvidia-cuda-nvcc-cu12", "cu13": "nvidia-nvvm"}  # a package by which each extra is known
SAME_MAJOR_VERSION = ("cuda-bindings", "cuda-toolkit")


def declared() -> dict[str, list[str]]:
    """The requirements of each extra, and under "" the course's own. A checkout may be newer than pip's record."""
    if CHECKOUT.is_file() and not Path(__file__).with_name("shipped").is_dir():
        project = tomllib.loads(CHECKOUT.read_text(encoding="utf-8"))["project"]
        return {"": project["dependencies"], **project["optional-dependencies"]}
    metadata = importlib.metadata.metadata("fa-course")
    found: dict[str, list[str]] = {extra: [] for extra in ["", *metadata.get_all("Provides-Extra", [])]}
    for requirement in map(Requirement, metadata.get_all("Requires-Dist", [])):
        marker, requirement.marker = requirement.marker, None
        for extra in [extra for extra in found if marker is None or marker.evaluate({"extra": extra})]:
            found[extra].append(str(requirement))
    return found


def requirements(extras: Sequence[str]) -> list[str]:
    """Everything but the course itself, which stays as it is, wherever it came from."""
    known = declared()
    for extra in extras:
        if not extra or extra not in known:
            raise ValueError(f"There is no extra called {extra!r}. The extras are {', '.join(filter(None, known))}.")
    compilers = [extra for extra, package in COMPILERS.items() if extra in extras or _has(package)]
    if len(compilers) > 1 and set(extras) & set(COMPILERS):
        raise ValueError("cu12 and cu13 cannot share an environment. For the other one, make a new environment.")
    if len(compilers) > 1:  # they are mixed already, and the bindings say which is in use
        compilers = [extra for extra in compilers if extra == f"cu{_major('cuda-bindings')}"]
    kept = [f"torch=={packages.version('torch')}"] if _has("torch") and "torch" not in extras else []
    if not compilers:  # a toolkit of the system's, or none
        kept += [f"{package}=={_major(package)}.*" for package in SAME_MAJOR_VERSION if _has(package)]
    return list(dict.fromkeys([*(line for extra in ("", *compilers, *extras) for line in known[extra]), *kept]))


def _has(package: str) -> bool:
    return packages.version(package) != packages.NOT_INSTALLED


def _major(package: str) -> str:
    return packages.version(package).partition(".")[0]
