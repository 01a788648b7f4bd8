"""The kernels: one folder a ladder, one file a step. Each folder's `STEPS` lists its steps in lesson order."""
