"""Files arrive whole and verified, or not at all."""

import asyncio
import hashlib
import os
import secrets
from collections.abc import AsyncIterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec

from prony_common.errors import PronyError
from prony_common.files import READY_MARKER, commit
from prony_kube.controller import MAX_FILES, File, FilePath

CHUNK = 1 << 18


class Damaged(PronyError):
    pass


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


async def receive(chunks: AsyncIterable[bytes], path: Path, size: int, sha256: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft_path = path.with_name(f".{secrets.token_hex(4)}.partial")
    digest = hashlib.sha256()
    try:
        with draft_path.open("wb") as draft:
            async for chunk in chunks:
                digest.update(chunk)
                if draft.tell() + len(chunk) > size:
                    break
                draft.write(chunk)
            if digest.hexdigest() != sha256 or draft.tell() != size:
                raise Damaged(f"{path.name} arrived with the wrong size or checksum.", "Try again.")
            await asyncio.to_thread(commit, draft, path)
    finally:
        draft_path.unlink(missing_ok=True)


@lru_cache(MAX_FILES)
def _cached_sha256(path: Path, _version: tuple[int, int, int]) -> str:
    return sha256_of(path)


def _is_in_finished_run(folder: Path, root: Path) -> bool:
    return any((each / READY_MARKER).exists() for each in (folder, *folder.parents) if each.is_relative_to(root))


def result_files(root: Path, only_finished_runs: bool = False) -> list[File]:
    """Leaves out files with unsafe names, hidden folders, and results that a restart moved aside."""
    files = []
    for directory, subfolders, file_names in os.walk(root):
        subfolders[:] = sorted(name for name in subfolders if name != "earlier" and not name.startswith("."))
        folder = Path(directory)
        if only_finished_runs and not _is_in_finished_run(folder, root):
            continue
        for file_name in sorted(file_names):
            path = folder / file_name
            with suppress(msgspec.ValidationError, FileNotFoundError):
                name = msgspec.convert(path.relative_to(root).as_posix(), FilePath)
                stat = path.stat()
                version = (stat.st_ino, stat.st_size, stat.st_mtime_ns)
                files.append(File(name, stat.st_size, _cached_sha256(path, version)))
    return files[:MAX_FILES]
