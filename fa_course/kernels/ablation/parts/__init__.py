"""The device functions and launch helpers that the ablation steps are built from."""
