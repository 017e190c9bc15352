"""A browser's recording: rebuilt from the fields that are known to be safe, and searched for calls and values."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from prony_common.errors import UsageError
from prony_common.masking import Masker

MAX_BYTES = 256 << 20
SLOW_MS = 1000
BINARY_FRAME = 2
LEFT_OUT = "(not text, so left out)"


class Pair(Struct):
    name: str = ""
    value: str = ""


class Body(Struct, rename="camel", omit_defaults=True):
    size: float | None = None
    mime_type: str | None = None
    text: str | None = None
    encoding: str | None = None
    params: list[Pair] = []


class Message(Struct, rename="camel", kw_only=True):
    http_version: str = ""
    headers: list[Pair] = []
    cookies: list[Pair] = []
    headers_size: float | None = -1
    body_size: float | None = -1


class Request(Message, kw_only=True):
    method: str = "GET"
    url: str
    query_string: list[Pair] = []
    post_data: Body | msgspec.UnsetType | None = msgspec.UNSET


class Response(Message, kw_only=True):
    status: int = 0
    status_text: str = ""
    content: Body = field(default_factory=Body)
    redirect_url: str | None = field(default="", name="redirectURL")
    error: str | None = field(default=None, name="_error")


class Frame(Struct):
    type: str = "receive"
    time: float = 0
    opcode: int = 1
    data: str = ""


class Entry(Struct, rename="camel"):
    request: Request
    response: Response = field(default_factory=Response)
    started_date_time: str = ""
    time: float | None = 0
    cache: Any = None
    timings: dict[str, Any] = {}
    resource_type: str | None = field(default=None, name="_resourceType")
    frames: list[Frame] = field(default=[], name="_webSocketMessages")


class Log(Struct):
    entries: list[Entry]
    version: str = "1.2"
    creator: dict[str, Any] = {}


class Har(Struct):
    log: Log


class Call(NamedTuple):
    method: str
    url: str
    outcome: str
    milliseconds: float


def _as_text(encoded: str) -> str:
    try:
        return base64.b64decode(encoded).decode()
    except ValueError:
        return LEFT_OUT


def read_har(path: Path) -> Har:
    """Bodies and frames become text, since nothing else can be searched for secrets."""
    fix = "In the browser's Network tab, choose Export HAR."
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise UsageError(f"{path} is over {MAX_BYTES >> 20} MiB.", "Clear the Network tab, and record less.")
        har = msgspec.convert(json.loads(data), Har, strict=False)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the path after --har.") from None
    except (ValueError, RecursionError) as error:
        reason = error if isinstance(error, msgspec.ValidationError) else "it is not JSON, or is cut off"
        raise UsageError(f"{path} is not a HAR file: {reason}.", fix) from None
    for entry in har.log.entries:
        entry.cache = {}
        for body in (entry.response.content, entry.request.post_data):
            if body and body.text:
                text = _as_text(body.text) if body.encoding == "base64" else body.text.encode(errors="replace").decode()
                is_form = "multipart/" in (body.mime_type or "")  # the masker cannot pair its names and values
                body.text = LEFT_OUT if is_form else text
                body.encoding = None
        for frame in entry.frames:
            frame.data = (
                _as_text(frame.data) if frame.opcode == BINARY_FRAME else frame.data.encode(errors="replace").decode()
            )
            frame.opcode = 1
    return har


def _cookie_values(header: Pair) -> list[str] | None:
    """None if this header carries no cookie."""
    name = header.name.lower()
    if name == "cookie":
        cookies = header.value.split(";")
    elif name == "set-cookie":
        cookies = [line.split(";")[0] for line in header.value.splitlines()]
    elif name == "sec-websocket-protocol":  # the only header in which a page can send a WebSocket's token
        return [word.strip() for word in header.value.split(",") if len(word) > 24]
    else:
        return None
    return [cookie.partition("=")[2].strip() for cookie in cookies]


def strip_cookies(har: Har, masker: Masker) -> None:
    """The masker learns them first, so that they are masked in bodies too."""
    for message in (each for entry in har.log.entries for each in (entry.request, entry.response)):
        secrets = [cookie.value for cookie in message.cookies]
        kept = []
        for header in message.headers:
            values = _cookie_values(header)
            if values is None:
                kept.append(header)
            else:
                secrets += values
        for secret in secrets:
            masker.hide(secret)
        message.headers = kept
        message.cookies = []
    masker.learn(msgspec.to_builtins(har))


def masked_har(har: Har, masker: Masker) -> Har:
    return msgspec.convert(masker.value(msgspec.to_builtins(har)), Har)


def failed_and_slow_calls(har: Har) -> list[Call]:
    """The failed calls come first. A WebSocket is never slow, since its time is how long it stayed open."""
    failed = []
    slow = []
    for entry in har.log.entries:
        response = entry.response
        milliseconds = entry.time or 0
        outcome = str(response.status) if response.status > 0 else response.error or "no answer"
        call = Call(entry.request.method, entry.request.url, outcome, milliseconds)
        if response.status >= 400 or response.status <= 0:
            failed.append(call)
        elif milliseconds >= SLOW_MS and response.status != 101:
            slow.append(call)
    return failed + sorted(slow, key=lambda call: -call.milliseconds)


def replies(har: Har) -> Iterator[tuple[str, Any]]:
    """Each JSON document that the page received, with its URL."""
    for entry in har.log.entries:
        texts = [frame.data for frame in entry.frames if frame.type == "receive"]
        if 0 < entry.response.status < 400:
            texts.insert(0, entry.response.content.text or "")
        for text in texts:
            with suppress(msgspec.DecodeError, RecursionError):
                yield entry.request.url, msgspec.json.decode(text.lstrip("0123456789"))  # Socket.IO numbers its frames
