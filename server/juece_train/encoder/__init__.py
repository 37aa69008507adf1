"""Training an NLI model into one of the family that matches and rereads."""
