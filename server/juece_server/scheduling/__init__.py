"""The prefix tree, its cache, and steps. No tensors and no processes."""
