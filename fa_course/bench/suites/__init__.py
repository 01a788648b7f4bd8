"""The ladders' benchmarks: choosing what to time, measuring it, and keeping what was recorded up to date."""
