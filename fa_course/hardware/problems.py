"""Why a GPU cannot be used, and what to do about it."""


class GpuUnusable(RuntimeError):
    """A GPU is present or was asked for, but kernels cannot run on it. The message gives the fix."""
