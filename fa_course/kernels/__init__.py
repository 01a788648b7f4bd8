"""The kernels: one folder a ladder, one file a step. Each folder's `STEPS` lists its steps in lesson order."""

from fa_course import moved

__getattr__ = moved.attributes_of(__name__)
