"""What commands hand to a terminal."""

FAILED_ROWS = 3  # the exit status; 1 and 2 mean that there is no result


def printable(text: str) -> str:
    """Without line breaks and escape sequences, which a terminal would obey."""
    return "".join(char if char.isprintable() else " " for char in text)
