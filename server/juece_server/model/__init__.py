"""What a checkpoint is, and the families of ways to put a question to one."""
