"""The device functions and launch helpers that the attention steps are built from."""
