"""Finds a tokenizer, and its one-token words, from which workers build prompts of an exact length without it."""

import hashlib
import os
import random
import string
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.json import decode, encode
from msgspec.structs import replace

from prony_common.errors import PronyError
from prony_common.files import write_atomically
from prony_common.plan import Vocabulary

FILE_NAME = "tokenizer.json"
FIX = f"Give --tokenizer a Hugging Face name or a folder with {FILE_NAME}, or leave it out."
FEWEST_PIECES = 20
VOCABULARY_VERSION = 1  # of what `exact_vocabulary` gives

TokenCounter = Callable[[list[str]], list[int]]


def find_tokenizer(name: str, revision: str | None = None, *, download: bool = True) -> bytes:
    """The content of a tokenizer.json, from a path, the local Hugging Face cache, or the hub."""
    path = Path(name).expanduser()
    try:
        if not path.exists():
            path = _in_hub_cache(name, revision) or Path(_from_hub(name, revision, download))
        return (path / FILE_NAME if path.is_dir() else path).read_bytes()
    except OSError as error:
        raise PronyError(f"Cannot read the tokenizer {error.filename}: {error.strerror}.", FIX) from None


def _in_hub_cache(name: str, revision: str | None) -> Path | None:
    """By the cache's documented layout. The hub's own client takes longer to import than all the rest of the start."""
    from huggingface_hub.constants import HF_HUB_CACHE

    repository = Path(HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    try:
        commit = (repository / "refs" / (revision or "main")).read_text()
    except (OSError, ValueError):
        return None
    path = repository / "snapshots" / commit / FILE_NAME
    return path if path.is_file() else None


def _from_hub(name: str, revision: str | None, download: bool) -> str:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, FILE_NAME, revision=revision)
        if isinstance(cached, str):
            return cached
        if not download:
            raise FileNotFoundError("it is not in the local cache")
        # Without a network, a download retries for half a minute. This call fails at once.
        get_hf_file_metadata(hf_hub_url(name, FILE_NAME, revision=revision), timeout=5)
        return hf_hub_download(name, FILE_NAME, revision=revision)
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and the system's
        reason = str(error).strip().partition("\n")[0]
        fix = f"{FIX} For a gated model, set HF_TOKEN."
        raise PronyError(f"Cannot get the tokenizer {name}: {reason}", fix) from None


def token_counter(definition: bytes) -> TokenCounter:
    import tokenizers

    tokenizers.set_max_threads(1)
    try:
        tokenizer = tokenizers.Tokenizer.from_str(definition.decode()).compile()
    except ValueError as error:
        raise PronyError(f"The tokenizer's file is not a valid {FILE_NAME}: {error}.", FIX) from None

    def count(texts: list[str]) -> list[int]:
        encodings = tokenizer.encode_batch(list(texts), add_special_tokens=False, padding=None, truncation=None)
        return [len(encoding) for encoding in encodings]

    return count


def lazy_token_counter(definition: bytes) -> TokenCounter:
    load = cache(lambda: token_counter(definition))
    return lambda texts: load()(texts)


def remembered_vocabulary(name: str, definition: bytes, count: TokenCounter) -> Vocabulary:
    """It is kept in the user's cache: most runs need the tokenizer only for this, and loading that takes seconds."""
    key = hashlib.sha256(definition)
    key.update(encode([VOCABULARY_VERSION, common_words().openers]))
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "prony")  # noqa: PTH111
    path = folder / f"vocabulary-{key.hexdigest()[:32]}.json"
    with suppress(OSError, ValueError):
        return replace(decode(path.read_bytes(), type=Vocabulary), tokenizer=name)
    vocabulary = exact_vocabulary(name, count)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(path, encode(vocabulary))
    return vocabulary


def common_words() -> Vocabulary:
    """Words so common that nearly every tokenizer spends one token on each."""
    words = Path(__file__).with_name("words.txt").read_text().split()
    return Vocabulary(words, [" " + word for word in words])


def exact_vocabulary(name: str, count: TokenCounter) -> Vocabulary:
    common = common_words()
    letters = list(string.ascii_letters)
    # Chat templates trim a message, so a prompt's first word has no leading space.
    common_openers = [*common.openers, *map(str.capitalize, common.openers)]
    # Single letters are the fallback, for a tokenizer that knows no words.
    for openers, words in ((common_openers, common.words), (letters, letters)):
        openers = [piece for piece, tokens in zip(openers, count(openers), strict=True) if tokens == 1]
        if len(openers) < FEWEST_PIECES:
            continue
        lengths = count([openers[0] + word for word in words])
        words = [word for word, tokens in zip(words, lengths, strict=True) if tokens == 2]
        sample = random.Random(0).sample(words * 2, 2 * len(words))
        if len(words) >= FEWEST_PIECES and count([openers[-1] + "".join(sample)]) == [1 + len(sample)]:
            return Vocabulary(openers, words, name)
    raise PronyError(
        f"Prompts of an exact length cannot be built with the tokenizer {name}: it merges neighbouring words.",
        "Pass --tokenizer builtin. The server's own token counts are still reported.",
    )
