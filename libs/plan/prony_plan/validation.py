"""Checks values against their types, with errors in the user's words."""

import re
from collections.abc import Callable, Collection
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec

from prony_common.errors import UsageError, nearest

T = TypeVar("T")
PLAIN_WORDS = {
    "`int`": "a whole number",
    "`float`": "a number",
    "`str`": "text",
    "`bool`": "true or false",
    "`array`": "a list",
    "`object`": "a mapping",
    "Expected": "expected",
    ">=": "of at least",
    "<=": "of at most",
    "> ": "above ",
}


def _with_leading_zeros(value: Any) -> Any:
    """People type .5, which JSON's numbers do not allow."""
    if isinstance(value, dict):
        return {key: _with_leading_zeros(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_leading_zeros, value))
    return f"0{value}" if isinstance(value, str) and re.fullmatch(r"\.\d+", value) else value


def convert(values: dict[str, Any], kind: type[T], name_of: Callable[[str], str]) -> T:
    """Checks values, which may still be text, against a type. `name_of` gives the user's name for a dotted path."""
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        if "`float" in str(error) and (respelled := _with_leading_zeros(values)) != values:
            return convert(respelled, kind, name_of)
        problem, _, path = str(error).partition(" - at `$.")
        problem = re.sub(r"( \| null)?`, got .*", "`", problem)
        for term, words in PLAIN_WORDS.items():
            problem = problem.replace(term, words)
        name = name_of(re.sub(r"\[.*|`", "", path))
        if "unknown field" in problem or "missing required" in problem:
            problem = problem.replace("Object ", "it ").replace("missing", "lacks the")
        raise UsageError(f"{name}: {problem.removesuffix('.0')}.", "Correct that value.") from None


def one_of(value: str, choices: Collection[str], name: str) -> str:
    if value not in choices:
        raise UsageError(f"{name} cannot be {value!r}.", nearest(value, choices, f"Choose from {', '.join(choices)}."))
    return value


def choices_in(kind: Any) -> tuple[str, ...]:
    """Those of a `Literal`, also inside a union or a list. Other types have none."""
    if get_origin(kind) is Literal:
        return get_args(kind)
    return tuple(choice for inner in get_args(kind) for choice in choices_in(inner))


def chosen(value: Any, choices: Collection[str], name: str) -> Any:
    """The choice that was meant, in any letter case and with - or _. An {{ expression }} is left for later."""
    if isinstance(value, list):
        return [chosen(each, choices, name) for each in value]
    if not isinstance(value, str) or "{{" in value:
        return value
    word = value.strip().lower()
    if word in choices:
        return word
    spellings = {choice.replace("-", "_"): choice for choice in choices}
    return spellings.get(word.replace("-", "_")) or one_of(word, choices, name)
