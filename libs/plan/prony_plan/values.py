"""The spellings of settings' values. What is not understood is passed on, for the type check to refuse."""

import json
import re
from collections.abc import Callable
from typing import Any

SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def seconds(value: Any) -> Any:
    if value in ("inf", "infinity"):
        return float("inf")
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(ms|s|m|h|d)", str(value).strip().lower())
    return float(match[1]) * SECONDS_IN[match[2]] if match else value


def share(value: Any) -> Any:
    """0.05, 5% and 5 are the same."""
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+) ?%?", text := str(value).strip()):
        return value
    number = float(text.rstrip("% "))
    return number / 100 if text.endswith("%") or number > 1 else number


def is_bare_one(value: Any) -> bool:
    """As a share it is 100%, though the next number, 2, is 2%."""
    return str(value).strip() == "1"


def names(value: Any) -> Any:
    words = value if isinstance(value, list) else [value]
    if not all(isinstance(word, str | int | float) for word in words):
        return value
    return [name.strip() for word in words for name in str(word).split(",") if name.strip()]


def listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _pairs(value: Any, split: Callable[[str], list[str]], convert: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return value
    pairs: dict[str, Any] = {}
    for word in map(str, listed(value)):
        if word.lstrip().startswith("{"):
            pairs |= json.loads(word)
            continue
        for pair in split(word):
            name, colon, text = pair.partition(":")
            if not colon or not name.strip():
                raise ValueError("expected NAME:VALUE or a JSON object")
            pairs[name.strip()] = convert(text.strip())
    return pairs


def typed(text: str) -> Any:
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        if text.startswith(("{", "[")) and "{{" not in text:
            raise
        return text


def extra_inputs(value: Any) -> Any:
    return _pairs(value, lambda word: [word] if re.search(r'[{\["]', word) else re.split(r",(?=\s*\w+:)", word), typed)


def headers(value: Any) -> Any:
    return {name: str(text) for name, text in _pairs(value, lambda word: [word], str).items()}


def limits(value: Any) -> Any:
    return _pairs(value, lambda word: re.sub(r"\s*:\s*", ":", word).replace(",", " ").split(), str)


def choice(value: Any) -> Any:
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else value


def columns(value: Any) -> Any:
    return _pairs(value, lambda word: [pair.replace("=", ":", 1) for pair in re.split(r",(?=\s*\w+[=:])", word)], str)


def parameters(value: Any) -> Any:
    """NAME=A,B,… or NAME=[JSON values]"""
    if isinstance(value, dict):
        return {name: listed(values) for name, values in value.items()}
    found = {}
    for word in listed(value):
        name, equals, values = str(word).partition("=")
        if not equals or not name.strip() or name.strip() in found:
            raise ValueError("expected NAME=A,B,… with each name once")
        found[name.strip()] = json.loads(values) if values.lstrip().startswith("[") else comma_list(values)
    return found


def comma_list(text: str) -> list[Any]:
    if re.fullmatch(r"\d{1,3}(,\d{3})+", text.strip()) and re.search(r",0\d", text):
        raise ValueError(f"a comma separates the values of a sweep, so write {text.strip().replace(',', '')}")
    return [typed(word) for word in names(text)]


def variants(value: Any) -> Any:
    """NAME: KEY=VALUE, KEY=VALUE…"""

    def variant(text: str) -> dict[str, Any]:
        match = re.fullmatch(r"(?:([^:=]+):)?(.+=.+)", text.strip())
        pairs = [pair.partition("=") for pair in re.split(r",(?=\s*[\w.-]+\s*=)", match[2])] if match else []
        if not match or not all(key.strip() and given.strip() for key, _, given in pairs):
            raise ValueError("expected 'NAME: KEY=VALUE, KEY=VALUE'")
        return {key.strip(): typed(given.strip()) for key, _, given in pairs} | {"name": match[1] and match[1].strip()}

    return [variant(each) if isinstance(each, str) else each for each in listed(value)]


def sequence_distribution(value: Any) -> Any:
    """ISL|deviation,OSL|deviation:percent;…"""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith(("{", "[{")):
        pairs = json.loads(value)
        return [
            {"probability" if k == "prob" else k: v for k, v in pair.items()} for pair in (pairs.get("pairs", pairs))
        ]
    number = r"\s*([\d.]+)\s*"
    length = rf"{number}(?:\|{number})?"
    found = [re.fullmatch(rf"{length},{length}:{number}%?\s*", part) for part in value.strip("; ").split(";")]
    if not all(found):
        raise ValueError("expected ISL,OSL:PERCENT;… such as 128,64:25;512|20,128|5:75")
    keys = "isl", "isl_stddev", "osl", "osl_stddev", "probability"
    return [dict(zip(keys, match.groups("0"), strict=True)) for match in found if match]
