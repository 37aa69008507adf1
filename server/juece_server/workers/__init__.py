"""The workers: their pool, supervision and processes, and the machine's resources."""
