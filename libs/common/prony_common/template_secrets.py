"""Secrets that are written into a payload template. The plan's template has a numbered mark in the place of each."""

import json
import re
from collections.abc import Iterator, Mapping

from prony_common.body_secrets import DESCRIBING, SECRET_FIELD, holds_secret, is_secret_number
from prony_common.masking import mask

MARK = re.compile(r"<template secret \d+>")
_TAG = re.compile(r"\{\{.*?(?:\}\}|\Z)|\{%.*?(?:%\}|\Z)|\{#.*?(?:#\}|\Z)", re.S)
_TOKEN = re.compile(r'"(?P<text>(?:[^"\\]|\\.)*+)"?(?P<colon>\s*+:)?|(?P<number>\d+)|[][{}]', re.S)

Span = tuple[int, int]


def unescaped(text: str) -> str:
    """What stands between the quotes of a JSON string, as the server gets it."""
    try:
        return str(json.loads(f'"{text}"', strict=False))
    except ValueError:
        return text


def _in_json(source: str) -> Iterator[Span]:
    """By the rules for extra inputs. It reads every branch of the template, so the text need not be whole JSON."""
    enclosing = [False]
    key = ""
    is_named = False
    is_pair_of_secret = False
    for token in _TOKEN.finditer(source):
        if token[0] in "[{":
            enclosing.append(is_named)
        elif token[0] in "]}":
            enclosing = enclosing[:-1] or [False]
            is_named = enclosing[-1]
            is_pair_of_secret = False
        elif token["colon"]:
            key = unescaped(token["text"])
            inherits = (enclosing[-1] and key not in DESCRIBING) or (is_pair_of_secret and key == "value")
            is_named = inherits or bool(SECRET_FIELD.search(key))
        elif token["number"]:
            if is_named and is_secret_number(key, int(token["number"][:18])):
                yield token.span()
        elif (text := unescaped(token["text"])).strip() not in ("", "Bearer"):
            is_pair_of_secret |= key in ("name", "key") and bool(SECRET_FIELD.search(text))
            if is_named or holds_secret(text):
                yield token.span("text")


def _spans(source: str) -> list[Span]:
    outside_tags = _TAG.sub(lambda tag: " " * len(tag[0]), source)
    found = list(_in_json(outside_tags))
    for tag in _TAG.finditer(source):
        if re.search("[\"']", tag[0]) and mask(tag[0]) != tag[0]:
            literals = re.finditer(r"""(["'])((?:(?!\1)[^\\]|\\.)++)\1""", tag[0])
            found += [(tag.start() + each.start(2), tag.start() + each.end(2)) for each in literals]
    return sorted(found)


def split_template(source: str) -> tuple[str, dict[str, str]]:
    """The public template, and the text that each of its marks stands for."""
    parts = []
    secrets: dict[str, str] = {}
    copied = 0
    for start, end in _spans(source):
        if start >= copied:
            mark = f"<template secret {len(secrets) + 1}>"
            secrets[mark] = source[start:end]
            # A number's mark needs quotes, so that the public template renders JSON too.
            is_number = source[start:end].isdecimal() and source[start - 1] not in "\"'"
            parts += [source[copied:start], f'"#{mark}"' if is_number else mark]
            copied = end
    return "".join(parts) + source[copied:], secrets


def whole_template(public: str, secrets: Mapping[str, str]) -> str:
    bare = re.sub(f'"#({MARK.pattern})"', r"\1", public)
    return MARK.sub(lambda mark: secrets.get(mark[0], mark[0]), bare)
