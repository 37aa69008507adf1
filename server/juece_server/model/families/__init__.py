"""The families, one in each file. No code outside this folder asks which one it has."""

from typing import Any

from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import LoadError
from juece_server.model.families.chat import Chat
from juece_server.model.families.decider import Decider
from juece_server.model.families.embedding import Embedding
from juece_server.model.families.fitted import Fitted
from juece_server.model.families.joint import Joint
from juece_server.model.families.kev import Kev
from juece_server.model.families.laya import Laya
from juece_server.model.families.nli import Nli
from juece_server.model.families.question_first import QuestionFirst
from juece_server.model.families.reread import Reread
from juece_server.model.families.state_first import StateFirst
from juece_server.model.family import Family

# The first to recognise a folder gets it.
FAMILIES = Fitted, Laya, Decider, Kev, Joint, Embedding, Nli, Reread, QuestionFirst, StateFirst, Chat


def check_trainable(checkpoint: Checkpoint) -> None:
    if (family := _kind(checkpoint)) and not family.trainable:
        raise LoadError(
            f"{checkpoint.name} is a {family.version} model, which Juece serves but cannot train or export"
        )


def _kind(checkpoint: Checkpoint) -> Any:
    version = checkpoint.decision.prompt_version
    matches = (one for one in FAMILIES if (one.version == version if version else one.recognises(checkpoint)))
    return next(matches, None)


def family_of(checkpoint: Checkpoint) -> Family:
    version = checkpoint.decision.prompt_version
    if kind := _kind(checkpoint):
        family: Family = kind(checkpoint)
        return family
    if version:
        known = ", ".join(family.version for family in FAMILIES)
        raise LoadError(f"{checkpoint.name} has the prompt_version {version!r}; Juece knows {known}")
    raise LoadError(
        f"{checkpoint.name} is not a model that can be asked: it has no decision_config.json, chat template, "
        "NLI classifier or sentence-transformers modules.json"
    )
