"""Secrets among the extra inputs, at any depth. The plan's extra inputs have a mark in the place of each.

A text at the top is named by its key. Any other is named by its path as a JSON list, with # before it for a number.
"""

import copy
import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from prony_common.errors import UsageError
from prony_common.escapes import REDACTED
from prony_common.masking import mask

SECRET_FIELD = re.compile(
    r"api[-_]?key|secret|passw|passphrase|credential|authorization|(^|[-_])(auth|cookies?|jwt|bearer|pwd)$"
    r"|(access|private|subscription|license|master|auth|app|account)[-_]?keys?$"
    r"|^(?!.*(bos|eos|pad|unk|sep|cls|mask|stop|start|end|first|last|max|min|per|special|think|image|video|audio)"
    r"[-_]?token$).*token$",
    re.I,
)
# The keys of a JSON schema, in which a tool may describe a parameter that is named like a secret.
DESCRIBING = {"type", "description", "title", "format", "required", "enum", "pattern", "minLength", "maxLength"}
_PROMPT_KEYS = {"content", "text", "texts", "prompt", "input", "inputs", "query", "documents", "system", "description"}
_LONGEST_SETTING = 16_384
_MAX_DEPTH = 100

Path = tuple[str | int, ...]


@lru_cache(1024)
def holds_secret(text: str) -> bool:
    """As a URL with a password does, or JSON inside a string. A template only has places for values."""
    return "{{" not in text and mask(text) != text


def is_secret_number(key: str, number: int) -> bool:
    """Under a secret's name, a small number is more often a count."""
    return number > 99_999 or bool(re.search("(?i)passw|secret", key))


def _found(value: Any, path: Path, is_named_secret: bool) -> Iterator[tuple[Path, str | int]]:
    if len(path) > _MAX_DEPTH:
        raise UsageError(f"The extra inputs are nested more than {_MAX_DEPTH} deep.", "Give flatter ones.")
    if isinstance(value, dict):
        is_pair_of_secret = bool(SECRET_FIELD.search(str(value.get("name", value.get("key", "")))))
        for key, inner in value.items():
            inherits = (is_named_secret and key not in DESCRIBING) or (is_pair_of_secret and key == "value")
            yield from _found(inner, (*path, key), inherits or bool(SECRET_FIELD.search(str(key))))
    elif isinstance(value, list):
        for position, inner in enumerate(value):
            yield from _found(inner, (*path, position), is_named_secret)
    elif isinstance(value, str):
        if is_named_secret or holds_secret(value):
            yield path, value
    elif type(value) is int and is_named_secret and is_secret_number(str(path[-1]), value):
        yield path, value


def secrets_in(extra: Mapping[str, Any]) -> dict[str, str]:
    """Their values, by their names."""
    found = {}
    for path, value in _found(dict(extra), (), False):
        if isinstance(value, int):
            found["#" + json.dumps(path)] = str(value)
        elif len(path) == 1 and not is_path(str(path[0])):
            found[str(path[0])] = value
        else:
            found[json.dumps(path)] = value
    return found


def _texts_in(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        if isinstance(item := waiting.pop(), str):
            yield item
        elif isinstance(item, dict | list):
            waiting += item.values() if isinstance(item, dict) else item


def _without_prompts(value: Any, key: str = "", depth: int = 0) -> Any:
    if depth >= _MAX_DEPTH - 2:  # whatever is deeper counts as a secret
        return {"secret": list(_texts_in(value))}
    if isinstance(value, dict):
        return {name: _without_prompts(inner, name, depth + 1) for name, inner in value.items()}
    if isinstance(value, list):
        if key in _PROMPT_KEYS and {*map(type, value)} == {int}:  # token ids
            return None
        return [_without_prompts(inner, key, depth + 1) for inner in value]
    is_prompt = isinstance(value, str) and (key in _PROMPT_KEYS or len(value) > _LONGEST_SETTING)
    return None if is_prompt and not SECRET_FIELD.search(key) else value


def secrets_in_request(body: Mapping[str, Any]) -> dict[str, str]:
    """As a file's row may bring them. The prompts are not searched: they are most of the bytes, and are the load."""
    return secrets_in(_without_prompts(body))


def is_path(name: str) -> bool:
    return name.startswith(("[", "#["))


def path_of(name: str) -> list[Any]:
    return list(json.loads(name.removeprefix("#"))) if is_path(name) else [name]


def put(tree: Any, path: list[Any], value: Any) -> None:
    for step in path[:-1]:
        tree = tree[step]
    tree[path[-1]] = value


def without_secrets(extra: Mapping[str, Any]) -> dict[str, Any]:
    public = copy.deepcopy(dict(extra))
    for name in secrets_in(extra):
        if is_path(name):
            put(public, path_of(name), REDACTED)
        else:
            del public[name]
    return public


def with_secrets(public: Mapping[str, Any], secrets: Mapping[str, str]) -> dict[str, Any]:
    extra = copy.deepcopy(dict(public))
    for name, value in secrets.items():
        put(extra, path_of(name), int(value) if name.startswith("#[") else value)
    return extra
