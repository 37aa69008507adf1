"""The workers of a model: their pool, supervision and processes, and the machine's resources."""
