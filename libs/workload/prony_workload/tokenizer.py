"""Finds a tokenizer, and its one-token words, from which workers build prompts of an exact length without it."""

import hashlib
import os
import random
import string
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.json import decode, encode
from msgspec.structs import replace

from prony_common.errors import PronyError
from prony_common.files import write_atomically
from prony_common.plan import Vocabulary
from prony_workload import ranks

if TYPE_CHECKING:
    from prony_common.runlog import RunLog

FILE_NAME = "tokenizer.json"
KEPT_NAME = ".run/tokenizer"
FIX = f"Give --tokenizer a Hugging Face name or a folder with {FILE_NAME} or a tiktoken file, or leave it out."
FEWEST_PIECES = 20
VOCABULARY_VERSION = 1  # of what `exact_vocabulary` gives

TokenCounter = Callable[[list[str]], list[int]]


async def fetch_tokenizer(log: "RunLog", folder: Path) -> bytes | None:
    """A run on one host keeps its definition in its `folder`. Any other has it on the bus."""
    if not log.plan.workload.vocabulary.tokenizer:
        return None
    with suppress(FileNotFoundError):
        return (folder / KEPT_NAME).read_bytes()
    return await log.bus.get_blob(log.subjects.tokenizer_blob)


def _holds_ranks(path: Path) -> bool:
    """SentencePiece's file is named tokenizer.model too."""
    with suppress(OSError), path.open("rb") as file:
        return ranks.are_ranks(file.read(256))
    return False


def file_in(folder: Path) -> Path:
    """The folder's tokenizer.json or, if it has none, its tiktoken file."""
    if (folder / FILE_NAME).exists():
        return folder / FILE_NAME
    others = (path for pattern in ranks.FILE_PATTERNS for path in sorted(folder.glob(pattern)))
    return next((path for path in others if path.is_file() and _holds_ranks(path)), folder / FILE_NAME)


def note_on(definition: bytes) -> str | None:
    if ranks.are_ranks(definition) and not ranks.known_split(definition):
        return (
            "The tokenizer is a tiktoken file of a model that Prony does not know, and its code is not run. "
            "Text is assumed to be split as for GPT-4 and Llama 3, so counts of tokens may differ a little."
        )
    return None


def find_tokenizer(name: str, revision: str | None = None, *, download: bool = True) -> bytes:
    """The content of a tokenizer.json or a tiktoken file, from a path, the local Hugging Face cache, or the hub."""
    path = Path(name).expanduser()
    try:
        if not path.exists():
            path = _in_hub_cache(name, revision) or Path(_from_hub(name, revision, download))
        return (file_in(path) if path.is_dir() else path).read_bytes()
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
    path = file_in(repository / "snapshots" / commit)
    return path if path.is_file() else None


def _ranks_from_hub(name: str, revision: str | None) -> str:
    from huggingface_hub import hf_hub_download, list_repo_files

    files = list_repo_files(name, revision=revision)
    for file in (file for pattern in ranks.FILE_PATTERNS for file in files if fnmatch(file, pattern)):
        if _holds_ranks(Path(path := hf_hub_download(name, file, revision=revision))):
            return path
    raise FileNotFoundError(f"it has neither a {FILE_NAME} nor a tiktoken file.")


def _from_hub(name: str, revision: str | None, download: bool) -> str:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    try:
        cached = try_to_load_from_cache(name, FILE_NAME, revision=revision)
        if isinstance(cached, str):
            return cached
        if not download:
            raise FileNotFoundError("it is not in the local cache")
        # Without a network, a download retries for half a minute. This call fails at once.
        try:
            get_hf_file_metadata(hf_hub_url(name, FILE_NAME, revision=revision), timeout=5)
        except EntryNotFoundError:
            return _ranks_from_hub(name, revision)
        return hf_hub_download(name, FILE_NAME, revision=revision)
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and the system's
        reason = str(error).strip().partition("\n")[0]
        fix = f"{FIX} For a gated model, set HF_TOKEN."
        raise PronyError(f"Cannot get the tokenizer {name}: {reason}", fix) from None


def token_counter(definition: bytes) -> TokenCounter:
    import tokenizers

    tokenizers.set_max_threads(1)
    is_ranks = ranks.are_ranks(definition)
    try:
        text = ranks.as_tokenizer_json(definition) if is_ranks else definition
        tokenizer = tokenizers.Tokenizer.from_str(text.decode()).compile()
    except ValueError as error:
        kind = "tiktoken file" if is_ranks else FILE_NAME
        raise PronyError(f"The tokenizer's file is not a valid {kind}: {error}.", FIX) from None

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
