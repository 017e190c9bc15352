"""The files that a benchmark names: those on this machine go along with it, and the rest must be in its pods."""

import os
from pathlib import Path
from typing import Any

from prony_common.errors import UsageError
from prony_kube.controller import UPLOADS
from prony_kube.names import Json
from prony_kube.resources import MAX_UPLOAD_BYTES, MAX_UPLOADS, Spec, Upload
from prony_kube.transfer import sha256_of
from prony_plan.spellings import Setting
from prony_workload.tokenizer import file_in

# For each setting: its keys in a spec's benchmark, and what is checked in place of a file that only the pods have.
FILES: dict[str, tuple[str, Any]] = {
    "dataset.path": ("dataset.path", os.devnull),
    "dataset.system_prompt_file": ("dataset.systemPromptFile", os.devnull),
    "endpoint.ca_cert": ("endpoint.caCert", None),
    "endpoint.template.body": ("endpoint.template.body", "{}"),
    "endpoint.extra": ("endpoint.extra.payload_template", {"payload_template": "{}"}),
    "tokenizer.name": ("tokenizer.name", None),
    "replies.tools": ("replies.tools", None),
    "replies.response_schema": ("replies.responseSchema", None),
}
CLIENT_FILES = ("endpoint.client_cert", "endpoint.client_key")


def _is_mounted(path: str, spec: Spec) -> bool:
    return any(Path(path).is_relative_to(each.get("mountPath", "/-")) for each in spec.pod_template.volume_mounts)


def _is_here(path: object, spec: Spec) -> bool:
    return isinstance(path, str) and not _is_mounted(path, spec) and os.path.exists(path)  # noqa: PTH110


def stand_ins(settings: list[Setting], spec: Spec) -> list[Setting]:
    """For the files that only the pods have. One that is not under a mount may still be in the user's own image."""
    found = []
    for setting in (each for each in settings if each.path in CLIENT_FILES and each.value):
        if not _is_mounted(str(setting.value), spec):
            cause = "Every pod reads the client's certificate and key, so they must be in a Secret."
            raise UsageError(
                cause, "Add --secret-mounts SECRET:/tls --client-cert /tls/tls.crt --client-key /tls/tls.key."
            )
        found.append(setting._replace(value=None))
    for setting in (each for each in settings if each.path in FILES):
        file = setting.value
        if setting.path == "endpoint.extra" and isinstance(file, dict):
            file = file.get("payload_template")
        is_elsewhere = isinstance(file, str) and file.startswith("/") and not _is_here(file, spec)
        if is_elsewhere and (spec.image or _is_mounted(file, spec)):
            found.append(setting._replace(value=FILES[setting.path][1]))
    return found


def _contents(path: Path, keys: str) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [file_in(path)] if keys == "tokenizer.name" else sorted(path.glob("[!.]*"))
    return [each for each in files if each.is_file()]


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
        path = Path(branch[key])
        files = _contents(path, keys)
        branch[key] = f"{UPLOADS}/{number}" + ("" if path.is_dir() else f"/{path.name.lstrip('.')}")
        try:
            if len(uploads) + len(files) > MAX_UPLOADS or any(f.stat().st_size > MAX_UPLOAD_BYTES for f in files):
                cause = f"{path} has over {MAX_UPLOADS} files, or one of over {MAX_UPLOAD_BYTES >> 30} GiB."
                raise UsageError(cause, "Put it on a volume, and mount that in spec.podTemplate.")
            uploads |= {f: Upload(f"{number}/{f.name.lstrip('.')}", f.stat().st_size, sha256_of(f)) for f in files}
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the file.") from None
    return uploads
