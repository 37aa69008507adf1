"""YAML as it was typed. Its own rules would read no as false, 007 as 7 and 1.10 as 1.1."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml

from juece.errors import InvalidArgumentError
from juece.values import mapping, unique

MAX_VALUES = 200_000  # aliases can make a small file stand for any amount


def parse_yaml(document: str | bytes) -> Any:
    return _as_typed(yaml.compose(document, yaml.SafeLoader), iter(range(MAX_VALUES)))


def _as_typed(node: yaml.Node | None, budget: Iterator[int]) -> Any:
    if next(budget, None) is None:
        raise InvalidArgumentError(f"it has more than {MAX_VALUES:,} values")
    if isinstance(node, yaml.SequenceNode):
        return [_as_typed(item, budget) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        merged: dict[str, Any] = {}
        own = []
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise InvalidArgumentError(f"the key in line {key.start_mark.line + 1} is not a text")
            if key.tag.endswith(":merge"):
                merged.update(mapping(_as_typed(value, budget), "the value of <<"))
            else:
                own.append((key.value, _as_typed(value, budget)))
        return merged | unique(own)
    if node is None or node.tag.endswith(":null"):
        return None
    if not node.tag.endswith(":str"):
        with suppress(ValueError):
            if json.dumps(value := json.loads(node.value)) == node.value:
                return value
    return node.value
