"""float32, moved 16 bytes at a time."""

VECTOR = 4  # float32 values in 16 bytes
