"""The device functions and launch helpers that the matmul steps are built from."""
