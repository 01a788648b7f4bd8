"""The device functions and launch helpers that the softmax steps are built from."""
