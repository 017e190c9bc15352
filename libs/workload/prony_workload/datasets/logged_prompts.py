"""Whether the prompt that a log kept is the one whose tokens it counted."""

import re

from prony_workload.datasets.contents import prompt_text
from prony_workload.datasets.packed import Content
from prony_workload.tokenizer import TokenCounter

TEMPLATE_TOKENS = 40
OTHER_TOKENIZER = 1.5  # times as many tokens
FEWEST_BYTES_A_TOKEN_OF_PROSE = 2
USUAL_BYTES_A_TOKEN = 3.5
CUT_MARK = re.compile(r"litellm_truncated|[\[(<]truncated\b|(\.\.\.|…)$", re.IGNORECASE)
PLACEHOLDER = re.compile(
    r"\*{3,}|redacted[\w-]*|(sha\d+:)?[0-9a-f]{32,128}|"
    r"[\[<(][\w ]*(redact|omit|remov|filter|mask|hidden)[^\]>)]*[\]>)]",
    re.IGNORECASE,
)


def is_redacted(content: Content) -> bool:
    """Beside it, a log may have kept the system prompt."""
    texts = [message.get("content") for message in content.messages] if content.messages else content.texts
    last = texts[-1] if texts else None
    return isinstance(last, str) and len(last) < 200 and bool(PLACEHOLDER.fullmatch(last.strip()))


def _is_prose(text: str) -> bool:
    """Digits, code and other scripts can have a token for nearly every byte."""
    words = text[:2000].split()
    plain = sum(word.rstrip(".,?!:").isalpha() and len(word) < 16 for word in words)
    return text.isascii() and plain > 0.8 * len(words)


def is_cut(content: Content, size: int, recorded_tokens: int, count_tokens: TokenCounter | None) -> bool:
    """`size` is the content's, in bytes."""
    of_text = recorded_tokens - TEMPLATE_TOKENS
    if of_text > size:
        return True
    if recorded_tokens < size / USUAL_BYTES_A_TOKEN:
        return False  # most rows end here, so their texts need not be read
    text = prompt_text(content)
    if CUT_MARK.search(text) and (recorded_tokens > size or of_text > size / USUAL_BYTES_A_TOKEN):
        return True
    if count_tokens:
        return of_text > OTHER_TOKENIZER * count_tokens([text])[0]
    return of_text > size / FEWEST_BYTES_A_TOKEN_OF_PROSE and _is_prose(text)
