"""Every candidate is `tuned` itself, given its tiles."""

from fa_course.kernels.attention.tuned import kernel, plan

__all__ = ["kernel", "plan"]
