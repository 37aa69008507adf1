"""Training a causal model to answer with the letter of an option."""
