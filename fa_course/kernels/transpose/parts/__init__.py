"""The device functions and launch helpers that the transpose steps are built from."""
