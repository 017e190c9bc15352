"""The support bundle: evidence is masked and packed here, and a snapshot is read back from an untrusted archive."""

import dataclasses
import gzip
import io
import re
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
import yaml

from prony_common.errors import PronyError, UsageError
from prony_common.files import pretty_json, write_atomically
from prony_common.markdown import markdown_table
from prony_common.masking import Masker
from prony_support.bundle.collect import Evidence
from prony_support.bundle.har import masked_har, strip_cookies
from prony_support.bundle.summary import summary_of
from prony_support.diff import Twin, compare, rows_of
from prony_triage.report import report_of
from prony_triage.scene import Scene
from prony_triage.snapshot import SNAPSHOT_FORMAT, Gap, Snapshot, masked, masker_for

FOLDER = "prony-bundle"
SUMMARY = "SUMMARY.md"
SNAPSHOT = "snapshot.json"
MAX_BYTES = 1 << 30
MAX_SNAPSHOT_BYTES = 256 << 20
MAX_HEADER_BYTES = 1 << 16
MAX_FILES = 20_000


def _yaml(value: Any) -> bytes:
    plain = msgspec.to_builtins(value)
    return yaml.dump(plain, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False).encode()


def _masked(evidence: Evidence, snapshot: Snapshot) -> tuple[Evidence, Snapshot]:
    """All of it is learned first, so that a token from a pod is struck from a recording too, and the other way."""
    objects = [item for items in (*snapshot.objects.values(), *evidence.pods.values()) for item in items]
    masker = masker_for([*objects, *(twin.pod for twin in evidence.twins.values())])
    of_pages = Masker()
    masker.learn([[*evidence.logs.values()], [*snapshot.logs.values()], [*evidence.owners.values()]])
    of_pages.learn([*evidence.answers.values()])
    for recording in evidence.recordings:
        strip_cookies(recording.har, of_pages)
    masker.share(of_pages)
    safe = dataclasses.replace(
        evidence,
        recordings=[each._replace(har=masked_har(each.har, of_pages)) for each in evidence.recordings],
        twins={role: Twin(*map(masker.value, twin)) for role, twin in evidence.twins.items()},
        owners={role: masker.value(chain) for role, chain in evidence.owners.items()},
        pods={name: masker.value(pods) for name, pods in evidence.pods.items()},
        logs={name: masker.text(text) for name, text in evidence.logs.items()},
        answers={name: of_pages.value(answer) for name, answer in evidence.answers.items()},
        failures=[Gap(gap.what, masker.text(gap.why)) for gap in evidence.failures],
    )
    twins = evidence.twins
    if {"working", "broken"} <= twins.keys():
        safe.diff = compare(twins["working"], twins["broken"], masker)
    return safe, masked(snapshot, masker)


def contents(evidence: Evidence, snapshot: Snapshot) -> tuple[dict[str, bytes], list[Gap]]:
    """The files, and what could not be collected."""
    evidence, snapshot = _masked(evidence, snapshot)
    report = report_of(snapshot)
    files = {SNAPSHOT: msgspec.json.encode(snapshot), "findings.json": pretty_json(report.findings)}
    files["versions.yaml"] = _yaml(evidence.versions | {"upgrades": [each._asdict() for each in evidence.upgrades]})
    for kind in ("Node", "Event", "Pod"):
        files |= {f"{kind.lower()}s.yaml": _yaml(snapshot.objects[kind])} if kind in snapshot.objects else {}
    files |= {f"{role}-pod.yaml": _yaml(twin.pod) for role, twin in evidence.twins.items()}
    files |= {"pod-diff.md": f"{markdown_table(rows_of(evidence.diff), False)}\n".encode()} if evidence.diff else {}
    files |= {f"components/{name}.yaml": _yaml(pods) for name, pods in evidence.pods.items() if pods}
    files |= {name: text.encode() for name, text in sorted(evidence.logs.items())}
    files |= {f"logs/findings/{name.replace('/', '_')}.log": text.encode() for name, text in snapshot.logs.items()}
    files |= {f"metrics/{name.replace(':', '_')}.json": pretty_json(each) for name, each in evidence.answers.items()}
    for number, recording in enumerate(evidence.recordings, 1):
        files[f"har/{number}-{recording.role}.har"] = pretty_json(recording.har)
    summary = summary_of(evidence, Scene(snapshot), report, [*files]).encode()
    return {SUMMARY: summary, **files}, evidence.failures + report.not_checked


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


class _Member(tarfile.TarInfo):
    """tarfile reads an extended header whole, whatever size it claims."""

    @classmethod
    def frombuf(cls, buf: Any, encoding: str, errors: str) -> Any:
        member = super().frombuf(buf, encoding, errors)
        if member.size < 0 or (member.size > MAX_HEADER_BYTES and not member.isreg()) or member.issparse():
            raise ValueError("one of its headers is too large, or sparse")
        return member


def _snapshot_in(archive: tarfile.TarFile) -> bytes:
    """Nothing is ever unpacked to disk."""
    found = None
    for number, member in enumerate(archive):
        name = PurePosixPath(member.name.replace("\\", "/"))
        if name.is_absolute() or ".." in name.parts or not (member.isreg() or member.isdir()):
            raise ValueError(f"{member.name[:200]} is a link, a device or a path outside the archive")
        if member.offset_data + member.size > MAX_BYTES or number >= MAX_FILES:
            raise ValueError(f"it unpacks to over {MAX_BYTES >> 30} GiB or {MAX_FILES:,} files")
        if name.name == SNAPSHOT and len(name.parts) <= 2 and member.isreg():
            if member.size > MAX_SNAPSHOT_BYTES:
                raise ValueError(f"its {SNAPSHOT} is over {MAX_SNAPSHOT_BYTES >> 20} MiB")
            found = (archive.extractfile(member) or io.BytesIO()).read()
    if found is None:
        raise ValueError(f"it has no {SNAPSHOT}")
    return found


def read_bundle(path: Path) -> Snapshot:
    fix = "Give a .tar.gz file that prony kube bundle wrote."
    try:
        with path.open("rb") as file, tarfile.open(fileobj=file, mode="r:*", tarinfo=_Member) as archive:
            data = _snapshot_in(archive)
        if (stated := re.match(rb'\s*{\s*"format_version":\s*(\d+)', data)) and int(stated[1]) > SNAPSHOT_FORMAT:
            raise UsageError(f"{path} is from a newer Prony.", "Upgrade Prony to read it.")
        return msgspec.json.decode(data, type=Snapshot)
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile):
        raise UsageError(f"{path} is not a tar archive, or is cut off.", fix) from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", fix) from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} cannot be read as a bundle: {error}.", fix) from None
