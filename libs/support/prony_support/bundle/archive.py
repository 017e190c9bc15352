"""Writes a bundle's archive, and reads the snapshot back from an archive that cannot be trusted."""

import gzip
import io
import re
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from prony_common.errors import PronyError, UsageError
from prony_common.files import write_atomically
from prony_triage.snapshot import SNAPSHOT_FORMAT, Snapshot

FOLDER = "prony-bundle"
SNAPSHOT = "snapshot.json"
MAX_BYTES = 1 << 30
MAX_SNAPSHOT_BYTES = 256 << 20
MAX_HEADER_BYTES = 1 << 16
MAX_FILES = 20_000


def write_bundle(path: Path, files: dict[str, bytes], time: float) -> None:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=6) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"{FOLDER}/{name}")
            member.size = len(data)
            member.mtime = int(time)
            archive.addfile(member, io.BytesIO(data))
    try:
        write_atomically(path, packed.getvalue())
    except OSError as error:
        raise PronyError(
            f"Cannot write {path}: {error.strerror}. Nothing was saved.", "Choose another --output."
        ) from None


class _BoundedTarInfo(tarfile.TarInfo):
    """tarfile reads an extended header whole, whatever size it claims."""

    @classmethod
    def frombuf(cls, buf: Any, encoding: str, errors: str) -> Any:
        member = super().frombuf(buf, encoding, errors)
        if member.size < 0 or (member.size > MAX_HEADER_BYTES and not member.isreg()) or member.issparse():
            raise ValueError("one of its headers is too large, or sparse")
        return member


def _snapshot_in(archive: tarfile.TarFile) -> bytes:
    """Nothing is ever unpacked to disk."""
    data = None
    for number, member in enumerate(archive):
        name = PurePosixPath(member.name.replace("\\", "/"))
        if name.is_absolute() or ".." in name.parts or not (member.isreg() or member.isdir()):
            raise ValueError(f"{member.name[:200]} is a link, a device or a path outside the archive")
        if member.offset_data + member.size > MAX_BYTES or number >= MAX_FILES:
            raise ValueError(f"it unpacks to over {MAX_BYTES >> 30} GiB or {MAX_FILES:,} files")
        if name.name == SNAPSHOT and len(name.parts) <= 2 and member.isreg():
            if member.size > MAX_SNAPSHOT_BYTES:
                raise ValueError(f"its {SNAPSHOT} is over {MAX_SNAPSHOT_BYTES >> 20} MiB")
            data = (archive.extractfile(member) or io.BytesIO()).read()
    if data is None:
        raise ValueError(f"it has no {SNAPSHOT}")
    return data


def read_bundle(path: Path) -> Snapshot:
    fix = "Give a .tar.gz file that prony kube bundle wrote."
    try:
        with path.open("rb") as file, tarfile.open(fileobj=file, mode="r:*", tarinfo=_BoundedTarInfo) as archive:
            data = _snapshot_in(archive)
        stated = re.match(rb'\s*{\s*"format_version":\s*(\d+)', data)
        if stated and int(stated[1]) > SNAPSHOT_FORMAT:
            raise UsageError(f"{path} is from a newer Prony.", "Upgrade Prony to read it.")
        return msgspec.json.decode(data, type=Snapshot)
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile):
        raise UsageError(f"{path} is not a tar archive, or is cut off.", fix) from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", fix) from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} cannot be read as a bundle: {error}.", fix) from None
