"""The spellings of settings' values. What is not understood is passed on, for the type check to refuse."""

import json
import re
from collections.abc import Callable
from typing import Any

from prony_common.catalogue import METRICS

SECONDS_IN = {
    spelling: seconds
    for spellings, seconds in (
        ("us µs", 1e-6),
        ("ms msec", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
    )
    for spelling in spellings.split()
}
NO_PACE = 10_000_000
"""The highest rate, which stands for inf."""
DECIMAL = r"(?:\d{1,15}(?:\.\d{0,30})?|\.\d{1,30})"
TIME_PART = re.compile(rf"({DECIMAL}) ?([a-zµ]+) ?")
RATE = re.compile(
    rf"(?P<number>{DECIMAL}k?) ?(?:[rq]p(?P<letter>[smh])|(?:req|requests?|r)? ?(?:/|per ) ?(?P<unit>[a-z]+))"
)
NUMBER = re.compile(r"-?((0|[1-9]\d{0,17})(\.\d+)?|\.\d+)([eE][+-]?\d{1,2})?")
# A word of --extra-inputs may hold several fields. The // of a URL starts none.
FIELD = re.compile(r"[\s,]*([\w.-]+):(?!//)")
PLAIN_VALUE = re.compile(r"\S+?(?=,\s*\w+:|\s|$)")


def _in_units(value: Any, per_second: float) -> Any:
    """A time with its unit, such as 90s, 5 min or 1h30m."""
    text = str(value).strip().lower()
    parts = TIME_PART.findall(text[:100])
    if not parts or TIME_PART.sub("", text[:101]) or any(unit not in SECONDS_IN for _, unit in parts):
        return value
    return round(sum(float(number) * SECONDS_IN[unit] for number, unit in parts) * per_second, 9)


def seconds(value: Any) -> Any:
    return float("inf") if value in ("inf", "infinity") else _in_units(value, 1)


def milliseconds(value: Any) -> Any:
    return _in_units(value, 1000)


def _multiplied(value: Any, capital: int) -> Any:
    text = str(value).strip()
    if re.fullmatch(r"\d{1,3}(_\d{3}){1,5}", text):
        return int(text)
    if not (match := re.fullmatch(rf"({DECIMAL}) ?([kKM])", text)):
        return value
    number = round(float(match[1]) * {"k": 1000, "K": capital, "M": capital**2}[match[2]], 6)
    return int(number) if number.is_integer() else number


def count(value: Any) -> Any:
    """10k, 10K and 10_000 are the same."""
    return _multiplied(value, 1000)


def request_rate(value: Any) -> Any:
    """For a second, unless it names another time, as in 600/min and 600 rpm."""
    text = str(value).strip().lower()
    if text in ("inf", "infinity"):
        return NO_PACE
    match = RATE.fullmatch(text)
    if not match or (unit := match["unit"] or match["letter"]) not in SECONDS_IN:
        return count(value)
    return float(count(match["number"])) / SECONDS_IN[unit]


def tokens(value: Any) -> Any:
    """As in vLLM, 8k is 8,000 and 8K is 8,192."""
    return _multiplied(value, 1024)


def percent(value: Any) -> Any:
    return value.strip().removesuffix("%").rstrip() if isinstance(value, str) else value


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


def scalar(text: str) -> Any:
    """A number or a truth value if it is written as one, and otherwise the text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not NUMBER.fullmatch(text):
        return text
    return int(text) if text.lstrip("-").isdecimal() else float(text)


def typed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        if text.startswith(("{", "[")) and "{{" not in text:
            raise
        return scalar(text)


def _fields_in(word: str) -> list[str]:
    """Fields that are set apart by commas or spaces. A text with spaces in it stays whole."""
    fields = []
    at = 0
    while key := FIELD.match(word, at):
        start = key.end()
        if word.startswith(("{", "[", '"'), start):
            try:
                at = json.JSONDecoder().raw_decode(word, start)[1]
            except ValueError:
                break
        elif plain := PLAIN_VALUE.match(word, start):
            at = plain.end()
        else:
            break
        fields.append(f"{key[1]}:{word[start:at]}")
    if fields and not word[at:].strip():
        return fields
    if re.fullmatch(r"(\s*\w+: ?(true|false|[\d.]+)\b){2,}\s*", word, re.I):
        return re.findall(r"\w+: ?\S+", word)
    return [word] if re.search(r'[{\["]', word) else re.split(r",(?=\s*\w+:)", word)


def extra_inputs(value: Any) -> Any:
    return _pairs(value, _fields_in, typed)


def headers(value: Any) -> Any:
    return {name: str(text) for name, text in _pairs(value, lambda word: [word], str).items()}


def limits(value: Any) -> Any:
    """A limit on a time may have a unit."""
    pairs = _pairs(value, _limits_in, str)
    is_time = {tag for tag in pairs if tag in METRICS and METRICS[tag].unit == "ms"}
    return {tag: milliseconds(limit) if tag in is_time else limit for tag, limit in pairs.items()}


def _limits_in(word: str) -> list[str]:
    return re.split(r"[\s,]+(?=\S+:)", re.sub(r"\s*:\s*", ":", word).strip(" ,"))


def rate_series(value: Any) -> Any:
    """A file's name or the points, each also under its key."""
    if isinstance(value, dict) and list(value) in (["path"], ["points"]):
        [value] = value.values()
    if not isinstance(value, list):
        return value
    renamed = {"timeS": "time_s"}
    return [{renamed.get(key, key): each[key] for key in each} if isinstance(each, dict) else each for each in value]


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
