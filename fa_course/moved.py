"""Import paths that were released and have moved since. Each old path gives the very module that is at the new one."""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# For a package, the folders that its modules went into.
_FOLDERS = {
    "kernels": {"common": "constants elementwise layout_probe strided_copy warp"},
    "kernels.ablation": {"parts": "without"},
    "kernels.attention": {
        "parts": "block_order four_stages fragment_softmax fragments grid half_tiles patches prefetch quick_scores "
        "quick_softmax scalar_tiles tile_choices vector_tiles wide_grid wide_softmax widening"
    },
    "kernels.geglu": {"parts": "gelu"},
    "kernels.matmul": {"parts": "grid patches pieces"},
    "kernels.rope": {"parts": "pairs table"},
    "kernels.softmax": {"parts": "grid"},
    "kernels.transpose": {"parts": "grid"},
    "bench": {
        "demos": "gpt2 ragged",
        "results": "storage tables",
        "suites": "api measure progress recorded recording selection tuning",
        "timing": "contenders kernel_timer peaks probes sizing stopwatch workload",
    },
}
MOVED = {
    f"fa_course.{package}.{name}": f"fa_course.{package}.{folder}.{name}"
    for package, folders in _FOLDERS.items()
    for folder, names in folders.items()
    for name in names.split()
}
_HASHES = ("bench.hashing", "reports.kernel_hash", "runtime.fingerprint")
MOVED |= {f"fa_course.{old}": "fa_course.fingerprint" for old in _HASHES}
MOVED["fa_course.ops.repeats"] = "fa_course.ops.prepare"


class Finder:
    """Serves `import old.path`. Python asks it last, after its own finders have found no such file."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])


def attributes_of(package: str) -> Callable[[str], ModuleType]:
    """A package's `__getattr__`, so that `package.old_name` works with no import of its own."""

    def find(name: str) -> ModuleType:
        if f"{package}.{name}" not in MOVED:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(f"{package}.{name}")

    return find
