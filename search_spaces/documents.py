"""YAML as people type it, with every value left as text for its setting to read."""

import re
from collections.abc import Collection
from typing import IO, Any

import yaml

from ..models.errors import InputError
from ..models.method_files import names_a_file
from ..models.settings import Value

MAX_BYTES = 100_000

_MERGE = "<<"


class _TextLoader(yaml.BaseLoader):
    """So `1e-4` and `no` hold no surprise."""

    def __init__(self, stream: bytes | IO[bytes]) -> None:
        super().__init__(stream)
        self.aliased: list[yaml.Node] = []

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        self.aliased += [node] if is_alias and node else []
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, line = (
                plain_key(str(self.construct_scalar(key_node))),
                key_node.start_mark.line + 1,
            )
            value = self.construct_object(value_node, deep)
            if key == _MERGE:
                for each in value if isinstance(value, list) else [value]:
                    merged = as_mapping(each, f"what {_MERGE} takes on line {line}") | merged
            elif key in mapping:
                raise InputError(f"{key!r} is given a second time on line {line}. Keep one.")
            else:
                mapping[key] = value
        return merged | mapping


def load_document(stream: bytes | IO[bytes], sections: Collection[str] = ()) -> Any:
    """A section that is not among `sections`, and is there only to be referred to, is left out."""
    loader = _TextLoader(stream)
    if (root := loader.get_single_node()) is None:
        return None
    if isinstance(root, yaml.MappingNode):
        root.value = [
            (key, value)
            for key, value in root.value
            if value not in loader.aliased or plain_key(str(key.value)) in (*sections, _MERGE)
        ]
    return loader.construct_document(root)


def plain_key(key: str) -> str:
    key = key.strip()
    return key if names_a_file(key) else re.sub(r"[\s-]+", "_", key.lower())


def as_mapping(given: Any, where: str) -> dict[str, Any]:
    if given is None or (isinstance(given, str) and given.lower() in ("", "~", "null", "none")):
        return {}
    if not isinstance(given, dict):
        raise InputError(f"{where} must hold lines of `key: value`.")
    return given


def as_scalar(key: str, given: Any) -> Value:
    if isinstance(given, list | dict):
        raise InputError(f"{key} has a list or a mapping where a single value belongs.")
    return given
