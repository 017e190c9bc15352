"""What a column means, going by its name. A nested column's name has dots, as in usage.prompt_tokens."""

import re
from collections.abc import Iterable
from functools import lru_cache

CONTENT_FIELDS = (
    "text",
    "texts",
    "image",
    "images",
    "audio",
    "audios",
    "video",
    "videos",
    "query",
    "passages",
    "messages",
    "payload",
)
FIELDS = (
    *CONTENT_FIELDS,
    "system",
    "role",
    "tools",
    "extra",
    "input_length",
    "output_length",
    "hash_ids",
    "timestamp",
    "delay",
    "session_id",
    "context",
    "answer",
    "conversations",
    "turns",
    "requests",
    "end_time",
    "repeats",
    "gap",
    "choices",
    "history",
)
UNITS = {
    "ns": "ns|nanos?|nanoseconds?",
    "us": "us|μs|micros?|microseconds?",
    "ms": "ms|msecs?|millis?|milliseconds?",
    "s": "s|secs?|seconds?",
    "min": "mins?|minutes?",
    "h": "h|hours?",
}

_NAMED_BELOW_OR_BY_THE_USER = ("context", "answer", "conversations", "repeats", "gap")
_UNIT = f"(in)?({'|'.join(UNITS.values())})?"
_TIME = f"(unix|epoch|utc|iso)?{_UNIT}"
_TOKENS = "(tokens?|toks?)(count|used|len|length)?"
_LENGTH = "(seq|sequence)?(len|length)(tokens)?"
_INPUT = (
    f"(llm|genai)?(usage)?(num|n|uncached)?((input|prompt|context|request|in|prefill){_TOKENS}|(input|prompt|in|prefill){_LENGTH})"
    "|tokens?(in|input|prompt)|isl|requnits|promptevalcount|inputusage|usageinputtokensnocache"
)
_OUTPUT = (
    "(llm|genai)?(usage)?(num|n|expected|target)?"
    f"(output|completion|generated|generation|gen|response|out|decode|answer|reply|candidates)({_TOKENS}|{_LENGTH})"
    "|tokens?(out|output|completion)|osl|resunits|evalcount|outputusage"
)
_MEAN = "(avg|average|mean)"
_LIMIT = "max(completion|output|new|gen)?tokens|max(output|gen)(len|length)|maxtokenstosample|npredict|numpredict"
_CALLS = "(request|req|call|invocation)"
_START = f"(request)?(start(ed|ing)?|arriv(al|ed)|sent|send|received|submit(ted)?)(at|time|timestamp|ts)?{_TIME}"
_CREATED = f"(request)?creat(e|ed|ion)(at|on|time)?{_TIME}|timegenerated(utc)?|timeofgeneration"

# Of two columns with one meaning, the one that is listed first wins. Some meanings are no field: `question`, `input`
# and `message` are the text only in a file that has no better one, and `date` completes a time of day.
# `count` and `share` are of requests only beside lengths.
AT_THE_TOP = (
    ("text", "prompt"),
    ("text", "textinput"),
    *((field, field.replace("_", "")) for field in FIELDS if field not in _NAMED_BELOW_OR_BY_THE_USER),
    ("question", "instruction"),
    (
        "question",
        "question|problem|prompts|(prompt|input|question|query)text|user(prompt|input|message|query|question)",
    ),
    ("question", "(prompt|input)?tokenids|inputids"),
    ("input", "inputs?"),
    ("context", "contexts?"),
    ("context", "documents?|passage|article|paragraph|story|transcript"),
    ("choices", "options|endings"),
    ("history", "(chat|conversation)history"),
    ("message", "message|content|human"),
    ("answer", "(completion|response|output|answer|reply)(text)?|assistant"),
    ("answer", "solution|chosen|targets?|outputs|referenceanswer"),
    ("conversations", "conversations"),
    ("conversations", "conversationa?|dialog(ue)?s?|chat"),
    ("payloads", "payloads"),
    ("system", "system(prompt|message|instruction)"),
    ("input_length", _INPUT),
    ("output_length", _OUTPUT),
    ("input_length", f"{_MEAN}({_INPUT})|({_INPUT}){_MEAN}"),
    ("output_length", f"{_MEAN}({_OUTPUT})|({_OUTPUT}){_MEAN}"),
    ("timestamp", f"timestamp(start)?{_TIME}"),
    ("timestamp", _START),
    ("timestamp", _CREATED),
    ("timestamp", f"(ts|t|datetime|(unix|epoch|event|log|request)?time(stamp)?|timelocal|epoch|offset|when){_TIME}"),
    ("date", "(usage)?(date|day)(utc)?"),
    ("delay", f"(delay|thinktime){_UNIT}"),
    ("end_time", f"end(ing)?(at|time){_TIME}"),
    ("requests", f"(num|n|api|total|numberof)?(model|llm|api)?{_CALLS}s|{_CALLS}s?(count|total)"),
    ("count", "count|cnt|frequency|freq|occurrences"),
    (
        "share",
        f"({_CALLS}s?|traffic)?(weight|share|percent(age)?|pct|prob(ability)?|proportion|fraction|ratio|mix)(of.+)?|traffic",
    ),
)
_IN_A_REQUEST = ".*(request|body|bodyjson|input|kwargs|params|parameters|config|options|messages)|message|log"
# The meaning, the pattern of the object's name, and that of the column within it.
NESTED = (
    ("input_length", ".*", _INPUT),
    ("input_length", ".*(usage|usagedetails|tokens|tokencount)", "input|prompt|in"),
    ("output_length", ".*", _OUTPUT),
    ("output_length", ".*(usage|usagedetails|tokens|tokencount)", "output|completion|out"),
    ("messages", _IN_A_REQUEST, "messages|contents"),
    ("text", _IN_A_REQUEST, "prompt|inputtext|input"),
    ("system", _IN_A_REQUEST, "system(prompt|instruction)?|instructions"),
    ("tools", _IN_A_REQUEST, "tools"),
    ("timestamp", "request|source|fields|jsonpayload|data|record|message|log", f"timestamp|{_START}|{_CREATED}"),
    ("timestamp", "result", "time(stamp)?"),
    ("timestamp", "response(body)?", "created(at)?"),
    ("output_length", "", _LIMIT),
    ("output_length", _IN_A_REQUEST, _LIMIT),
)


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """A name in lower case, without spaces, underscores or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


@lru_cache(maxsize=4096)
def meaning_of(name: str) -> tuple[str, int] | None:
    """With its rank among the columns of that meaning."""
    if len(name) > 200:
        return None
    for rank, (meaning, pattern) in enumerate(AT_THE_TOP):
        if re.fullmatch(pattern, plain_name(name)):
            return meaning, rank
    parent, _, own = name.rpartition(".")
    for rank, (meaning, parents, pattern) in enumerate(NESTED, start=len(AT_THE_TOP)):
        if re.fullmatch(parents, plain_name(parent)) and re.fullmatch(pattern, plain_name(own)):
            return meaning, rank
    return None


def is_limit(name: str) -> bool:
    """Whether it is what a request asked for, and not what it got."""
    return bool(re.fullmatch(_LIMIT, plain_name(name.rpartition(".")[2])))


def by_meaning(names: Iterable[str]) -> dict[str, list[str]]:
    """The columns of each meaning, the best first."""
    known = [(found[1], name.count("."), found[0], name) for name in names if (found := meaning_of(name))]
    columns: dict[str, list[str]] = {}
    for _, _, meaning, name in sorted(known, key=lambda each: each[:2]):
        columns.setdefault(meaning, []).append(name)
    return columns


def unit_named(word: str) -> str | None:
    return next((unit for unit, pattern in UNITS.items() if re.fullmatch(pattern, word.casefold())), None)


def unit_in(name: str) -> str | None:
    """As in time_ms, timeMs and "Time (ms)"."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    return unit_named(words[-1]) if words else None
