"""The device functions and small kernels that the steps share."""
