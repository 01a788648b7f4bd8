"""The device functions and launch helpers that the rope steps are built from."""
