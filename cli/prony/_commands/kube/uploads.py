"""The files that a benchmark names: those on this machine go along with it, and the rest must be in its pods."""

import os
from pathlib import Path
from typing import Any

from prony._config_file import Given
from prony._flags import Flag
from prony_common.errors import UsageError
from prony_kube.controller import UPLOADS
from prony_kube.names import Json
from prony_kube.resources import MAX_UPLOAD_BYTES, MAX_UPLOADS, Spec, Upload
from prony_kube.transfer import sha256_of

# place: its keys in a spec's benchmark, and what stands in for a file that only the pods have, while it is checked
FILES: dict[str, tuple[str, Any]] = {
    "dataset.path": ("dataset.path", os.devnull),
    "dataset.system_prompt_file": ("dataset.systemPromptFile", os.devnull),
    "endpoint.ca_cert": ("endpoint.caCert", None),
    "endpoint.template.body": ("endpoint.template.body", "{}"),
    "endpoint.extra": ("endpoint.extra.payload_template", {"payload_template": "{}"}),
    "tokenizer.name": ("tokenizer.name", None),
}


def _is_mounted(path: str, spec: Spec) -> bool:
    return any(Path(path).is_relative_to(each.get("mountPath", "/-")) for each in spec.pod_template.volume_mounts)


def _is_here(path: object, spec: Spec) -> bool:
    return isinstance(path, str) and not _is_mounted(path, spec) and os.path.exists(path)  # noqa: PTH110


def stand_ins(given: Given, spec: Spec) -> dict[Flag, Any]:
    """A path that is neither here nor under a mount may still be in the user's own image."""
    found = {}
    for place, value, name in given.settings:
        path = value.get("payload_template") if place == "endpoint.extra" and isinstance(value, dict) else value
        named = place in FILES and isinstance(path, str) and path.startswith("/")
        if named and not _is_here(path, spec) and (spec.image or _is_mounted(str(path), spec)):
            found[Flag(name, place, "FILE")] = FILES[place][1]
    return found


def _contents(path: Path, keys: str) -> list[Path]:
    if not path.is_dir():
        return [path]
    wanted = "tokenizer.json" if keys == "tokenizer.name" else "[!.]*"
    return sorted(each for each in path.glob(wanted) if each.is_file())


def take_along(benchmark: Json, spec: Spec) -> dict[Path, Upload]:
    """Points the benchmark at where each local file will be in the pod."""
    uploads: dict[Path, Upload] = {}
    for number, (keys, _) in enumerate(FILES.values()):
        *sections, key = keys.split(".")
        branch = benchmark
        for section in sections:
            branch = branch.get(section, {})
        if not _is_here(branch.get(key), spec):
            continue
        files = _contents(path := Path(branch[key]), keys)
        branch[key] = f"{UPLOADS}/{number}" + ("" if path.is_dir() else f"/{path.name.lstrip('.')}")
        try:
            if len(uploads) + len(files) > MAX_UPLOADS or any(f.stat().st_size > MAX_UPLOAD_BYTES for f in files):
                cause = f"{path} has over {MAX_UPLOADS} files, or one of over {MAX_UPLOAD_BYTES >> 30} GiB."
                raise UsageError(cause, "Put it on a volume, and mount that in spec.podTemplate.")
            uploads |= {f: Upload(f"{number}/{f.name.lstrip('.')}", f.stat().st_size, sha256_of(f)) for f in files}
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the file.") from None
    return uploads
