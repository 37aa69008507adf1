"""The families, one in each file. No code outside this folder asks which one it has."""

from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import LoadError
from juece_server.model.families.chat import Chat
from juece_server.model.families.embedding import Embedding
from juece_server.model.families.nli import Nli
from juece_server.model.families.question_first import QuestionFirst
from juece_server.model.families.reread import Reread
from juece_server.model.families.state_first import StateFirst
from juece_server.model.family import Family

FAMILIES = (
    Embedding,
    Nli,
    Reread,
    QuestionFirst,
    StateFirst,
    Chat,
)  # the first to recognise a folder gets it


def family_of(checkpoint: Checkpoint) -> Family:
    version = checkpoint.decision.prompt_version
    for family in FAMILIES:
        if family.version == version if version else family.recognises(checkpoint):
            return family(checkpoint)
    if version:
        known = ", ".join(family.version for family in FAMILIES)
        raise LoadError(f"{checkpoint.name} has the prompt_version {version!r}; Juece knows {known}")
    raise LoadError(
        f"{checkpoint.name} is not a model that can be asked: it has no decision_config.json, chat template, "
        "NLI classifier or sentence-transformers modules.json"
    )
