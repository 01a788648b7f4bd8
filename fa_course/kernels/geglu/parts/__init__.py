"""The device functions and launch helpers that the geglu steps are built from."""
