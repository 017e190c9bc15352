"""The one place where the bytes of a user's file become text."""

import io
import json
from typing import IO, Any

from prony_common.errors import UsageError

SAMPLE_BYTES = 16 << 20
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def decoded(file: IO[bytes], source: str, sample_bytes: int | None = None) -> io.TextIOWrapper:
    """The start of the file, which must be able to seek, decides its encoding. `source` names it in a message."""
    from charset_normalizer import from_bytes

    sample_bytes = sample_bytes or SAMPLE_BYTES
    sample = file.read(sample_bytes)
    file.seek(0)
    if len(sample) == sample_bytes:  # end it between two characters
        sample = sample[: max(map(sample.rfind, (b"\n", b" ", b",")))]
    # No text is too untidy to be a prompt, so the encoding is chosen by which one fits, with a sample of one character.
    match = from_bytes(sample, 1, 1, threshold=10, cp_isolation=ENCODINGS, preemptive_behaviour=False).best()
    if match is None:
        raise UsageError(f"{source} is not text in UTF-8, UTF-16 or Windows-1252.", "Save it as UTF-8.")
    return io.TextIOWrapper(file, match.encoding.replace("utf_8", "utf_8_sig"))


def decoded_log(stream: Any) -> io.TextIOWrapper:
    """Of a program's output, in a stream that can `peek`. Bytes that are damaged do not stop it."""
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(3)[:3]), "replace")


def text_in(data: bytes, source: str) -> str:
    return decoded(io.BytesIO(data), source, len(data) + 1).read()
