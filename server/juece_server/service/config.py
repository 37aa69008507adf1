"""What a server serves, and to whom. A config file adds to what its options say."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, model_validator

from juece.errors import InvalidArgumentError
from juece.typed_yaml import parse_yaml
from juece_server.model.config import validating
from juece_server.model.errors import LoadError
from juece_server.service.drift import Watched
from juece_server.service.teams import Team, read_keys, scopes_of
from juece_server.workers.source import Source

ALIAS = "jev-latest"  # what the System One SDKs ask for by default
UNNAMED = ""  # stands for the model that goes by its checkpoint's name
_NAME = re.compile(r"\w[\w.:/+@-]{0,127}")
_QUOTED = re.compile(r" '[^']{3,}'")  # more than one character


@dataclass(frozen=True)
class Config:
    models: Mapping[str, Source]
    default: str = UNNAMED
    aliases: tuple[str, ...] = (ALIAS,)  # of the default
    teams: Mapping[str, Team] = field(default_factory=dict)  # by the scope of each key
    needs_key: bool = False  # it has teams, even if their key files are empty
    watched: Watched = field(default_factory=dict)


def _or_one(given: Any) -> Any:
    return given if isinstance(given, list | dict) else [given]


def _option_keys(given: Any) -> Any:
    """YAML reads the keys true and false as booleans."""
    return (
        []
        if given is None
        else [str(key).lower() if isinstance(key, bool) else key for key in _or_one(given)]
    )


Texts = Annotated[list[str], BeforeValidator(_or_one)]
Positive = Annotated[FiniteFloat, Field(ge=1e-3, le=1e9)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class _Model(_Section):
    source: str = Field(min_length=1)
    adapter: str | None = None
    revision: str | None = None
    engine: str | None = None
    precision: Literal["auto", "float32", "bfloat16", "int8"] | None = None
    shared: bool | None = None


class _Team(_Section):
    key: Texts = []
    key_file: str | None = None
    models: Texts | None = Field(None, validate_default=False)
    rate: Positive | None = None
    share: Positive = 1

    @model_validator(mode="before")
    @classmethod
    def _name_no_unknown(cls, given: Any) -> Any:
        """After a slip such as {key: one, two}, the unknown setting is a key."""
        if isinstance(given, dict) and given.keys() - cls.model_fields.keys():
            raise ValueError(f"it takes only {', '.join(cls.model_fields)}")
        return given


class _File(_Section):
    models: dict[
        str, Annotated[_Model, BeforeValidator(lambda x: x if isinstance(x, dict) else {"source": x})]
    ] = {}
    default: str | None = None
    aliases: Texts = []
    teams: dict[str, _Team] = {}
    watch: dict[str, Annotated[list[str], BeforeValidator(_option_keys)]] = {}


def configure(
    usual: Source,
    given: Mapping[str, str | Path],
    file: Path | None = None,
    is_served: bool = False,
    watch: Mapping[str, Sequence[str]] = {},
) -> Config:
    """`usual` has the options' settings. Its own model is served if that is asked for, or if no other is."""
    written = _read(file) if file else _File()
    folder = file.parent if file else Path()
    common = Source(engine=usual.engine, precision=usual.precision)
    models = {_checked(name): replace(common, model=source) for name, source in given.items()}
    for name, entry in written.models.items():
        if name in models:
            raise LoadError(f"the model {name} is named both by `models` and in {file}")
        settings = entry.model_dump(exclude={"source", "adapter"}, exclude_none=True)
        adapter = entry.adapter and _beside(folder, entry.adapter)
        models[_checked(name)] = replace(
            common, model=_beside(folder, entry.source), adapter=adapter, **settings
        )
    if is_served or not models:
        models = {UNNAMED: usual} | models
    elif usual.adapter or usual.revision:
        raise LoadError("`adapter` and `revision` are for MODEL; a named model takes them in the config file")
    aliases = tuple(dict.fromkeys([ALIAS, *map(_checked, written.aliases)]))
    if clash := models.keys() & aliases:
        raise LoadError(f"{min(clash)} cannot name a model, as it is an alias of the default")
    if written.default is not None and written.default not in models.keys() - {UNNAMED}:
        raise LoadError(f"{file}: the default, {written.default}, is not one of the named models")
    if twice := watch.keys() & written.watch.keys():
        raise LoadError(f"the question {min(twice)} is listed both by `watch` and in {file}")
    watched = {name: frozenset(keys) for name, keys in {**watch, **written.watch}.items()}
    default, teams = written.default or next(iter(models)), _teams(written, models, folder)
    return Config(models, default, aliases, teams, "teams" in written.model_fields_set, watched)


def _read(file: Path) -> _File:
    """No message quotes a line, which may hold a key."""
    try:
        document = parse_yaml(file.read_bytes())
    except yaml.YAMLError as error:
        if not isinstance(error, yaml.MarkedYAMLError) or not (mark := error.problem_mark):
            raise LoadError(f"{file} is not text in UTF-8") from None
        cause = _QUOTED.sub("", error.problem or "")
        raise LoadError(f"{file} is not valid YAML at line {mark.line + 1}: {cause}") from None
    except (OSError, InvalidArgumentError, ValueError, RecursionError) as error:
        raise LoadError(f"cannot read {file}: {error}") from None
    if not isinstance(document, dict) or not document:  # which is also how it looks while it is being written
        raise LoadError(f"{file} has no settings; it takes {', '.join(_File.model_fields)}")
    with validating(file):
        return _File.model_validate(document)


def _teams(written: _File, models: Mapping[str, Source], folder: Path) -> dict[str, Team]:
    teams: dict[str, Team] = {}
    for name, entry in written.teams.items():
        if not (entry.key or entry.key_file):
            raise LoadError(f"the team {_checked(name)} needs a key or a key_file")
        if entry.models is None and "models" in entry.model_fields_set:
            raise LoadError(
                f"the team {name} has an empty list of models; write [] for none, or leave it out"
            )
        # The unnamed model's name is not known until it is opened.
        if UNNAMED not in models and (unknown := set(entry.models or ()) - models.keys()):
            raise LoadError(f"the team {name} lists {min(unknown)}, which is not one of the models")
        allowed = None if entry.models is None else frozenset(entry.models)
        team = Team(_checked(name), allowed, entry.rate, entry.share)
        try:
            listed = read_keys(folder / Path(entry.key_file).expanduser()) if entry.key_file else []
        except OSError as error:
            raise LoadError(f"cannot read the keys of the team {name}: {error}") from None
        for scope in scopes_of([*entry.key, *listed]):
            if teams.setdefault(scope, team) is not team:
                raise LoadError(f"the teams {teams[scope].name} and {name} have the same key")
    return teams


def _checked(name: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise LoadError(
            f"{name!r} cannot be a name: use up to 128 letters, digits and marks of . _ - : / + @"
        )
    return name


def _beside(folder: Path, source: str) -> str:
    """A path counts from the file's folder. What is not there may be a hub id, or `starter`."""
    path = folder / Path(source).expanduser()
    return str(path) if path.exists() or source.startswith(".") else source
