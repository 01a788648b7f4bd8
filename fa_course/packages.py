"""The installed packages' versions, and whether NVIDIA's fit together.

This is apart from `hardware.problems`, because nothing in `hardware` can be imported when they do not.
"""

import importlib.metadata

NOT_INSTALLED = "not installed"
CUDA_CORE = "cuda-core>=0.7,<1.3"  # as in pyproject.toml, which says why


def version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return NOT_INSTALLED


def cuda_core_problem() -> str | None:
    """This stops the emulator too: numba-cuda imports cuda-core, and every kernel imports numba-cuda."""
    if version("numba-cuda") == NOT_INSTALLED:
        return None
    try:
        from cuda.core import Buffer  # noqa: F401
    except ImportError as error:
        cause = str(error).split(". ")[0]  # cuda-core goes on to advise other bindings, which would break PyTorch
        return (
            f"cuda-core ({version('cuda-core')}) and cuda-bindings ({version('cuda-bindings')}) do not fit together, "
            f"so numba-cuda cannot be imported: {cause}.\n"
            f'Fix: run `pip install numba-cuda "{CUDA_CORE}"`, then restart the notebook\'s kernel. Do not upgrade '
            "cuda-bindings yourself: PyTorch may need the very version that it came with."
        )
    return None
