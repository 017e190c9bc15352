"""A file's JSON or YAML documents, within limits."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from prony_common.errors import PronyError
from prony_common.text import text_in

MAX_BYTES = 1 << 30
MAX_YAML_BYTES = 64 << 20
DEEPEST_YAML = 100
YAML = (".yaml", ".yml")
AS_WRITTEN = "Use the file as the tool wrote it."
NOT_SPACE = re.compile(r"\S")


class NotAResult(PronyError):
    """Among a folder's files, such a one is passed over."""

    def __init__(self, path: Path, fix: str = "") -> None:
        cause = f"{path} is not a result of vllm bench serve, SGLang's bench_serving, guidellm or inference-perf."
        super().__init__(cause, fix or "Give the JSON file that the tool saved.")


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _text(path: Path, limit: int) -> str:
    too_large = PronyError(f"{path} holds over {limit >> 20:,} MiB.", "Save the result as JSON, without its requests.")
    try:
        if path.stat().st_size > limit:
            raise too_large
        with path.open("rb") as file:
            data = (gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file).read(limit + 1)
        if len(data) > limit:
            raise too_large
        return text_in(data, str(path))
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise PronyError(f"{path} is cut off or damaged: it cannot be unpacked.", "Copy it again.") from None
    except OSError as error:
        raise PronyError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None


def _json(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Python's own decoder, since these tools write NaN and Infinity. Those are read as null."""
    decoder = json.JSONDecoder(parse_constant=lambda _: None)
    line = 1
    counted = 0
    end = 0
    while found := NOT_SPACE.search(text, end):
        if not end and found[0] not in "{[":
            raise NotAResult(path)
        line += text.count("\n", counted, found.start())
        counted = found.start()
        try:
            document, end = decoder.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            fix = f"Remove the run that begins in line {line:,} to import the others." if end else AS_WRITTEN
            cause = f"{path} is cut off or damaged in line {error.lineno:,}: {error.msg.removesuffix(' at')}."
            raise PronyError(cause, fix) from None
        except (ValueError, RecursionError):
            raise PronyError(f"{path} is nested too deeply, or has too long a number.", AS_WRITTEN) from None
        yield line, document


def _yaml(path: Path, text: str) -> Any:
    import yaml

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    depth = 0
    try:
        # The compiled loader would overflow its stack, and aliases can make a small file endless.
        for event in yaml.parse(text, loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > DEEPEST_YAML or isinstance(event, yaml.AliasEvent):
                raise NotAResult(path, f"It has YAML aliases, or over {DEEPEST_YAML} levels. {AS_WRITTEN}")
        return yaml.load(text, loader)
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)  # the message itself would quote the file, and perhaps a key
        where = f" in line {mark.line + 1:,}" if mark else ""
        raise PronyError(f"{path} is cut off, damaged or not plain YAML{where}.", AS_WRITTEN) from None


def documents(path: Path) -> Iterator[tuple[int, Any]]:
    """Each with the line in which it begins."""
    if suffix_of(path) in YAML:
        return iter([(1, _yaml(path, _text(path, MAX_YAML_BYTES)))])
    return _json(path, _text(path, MAX_BYTES))
