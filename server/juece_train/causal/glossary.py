"""Characters that the base spells in bytes, and the meanings from which their own tokens start."""

from pathlib import Path

from juece.errors import InvalidArgumentError
from juece.states import text_columns
from juece.tables import Layout, read_table
from juece.values import quote
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.config import Characters
from juece_server.model.reads import Tokens
from juece_server.model.tokenizer import ChatTokenizer

MAX_MEANING = 200  # characters


def read_glossary(path: Path) -> dict[str, str]:
    table = read_table(path, Layout(text=("character", "meaning")))
    columns, glossary = text_columns(table), dict[str, str]()
    for row in table:
        character, meaning = (str(row.cells.get(column) or "").strip() for column in columns)
        if row.error:
            raise table.refuse(f"row {row.number}: {row.error}")
        if len(character) != 1 or character.isascii():
            raise table.refuse(f"row {row.number}: {quote(character)} is not one character outside ASCII")
        if not 0 < len(meaning) <= MAX_MEANING:
            raise table.refuse(f"row {row.number}: the meaning must have 1 to {MAX_MEANING} characters")
        if glossary.setdefault(character, meaning) != meaning:
            raise table.refuse(f"row {row.number}: {character} already has another meaning")
    if not glossary:
        raise table.refuse("it has no rows")
    return glossary


def add_characters(base: Checkpoint, glossary: dict[str, str]) -> tuple[Characters | None, list[Tokens]]:
    """The characters of the model to be trained, and for each new one the tokens of its meaning."""
    if not glossary:
        return base.decision.characters, []
    if base.decision.characters:
        raise InvalidArgumentError("the base has its own characters, which it keeps; leave `glossary` out")
    tokenizer = ChatTokenizer(base.folder)
    new = {char: meaning for char, meaning in glossary.items() if not tokenizer.lists(char)}
    if not new:
        return None, []
    # In running text a word follows a space, and that is the token whose embedding holds its meaning.
    meanings = [tokenizer.encode(" " * meaning[0].isalnum() + meaning) for meaning in new.values()]
    return Characters(first_token=base.config["vocab_size"], text="".join(new)), meanings
