"""Finds a model's config: in a file, a folder, the local Hugging Face cache or on the hub."""

import json
import re
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

from prony_common.errors import PronyError
from prony_diagnosis.efficiency.fields import NoFigure, quoted

CONFIG = "config.json"
QUANTIZATION = "hf_quant_config.json"
MAX_BYTES = 16 << 20
HUB_SECONDS = 10
HUB_NAME = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}")
HUB_PAGE = re.compile(rf"https://huggingface\.co/({HUB_NAME.pattern})(/|/tree/main|/(blob|raw|resolve)/main/{CONFIG})?")
FIX = f"Give --model-config the model's {CONFIG}, its folder, or its name on Hugging Face."


class ConfigFiles(NamedTuple):
    config: dict[str, Any]
    quantization: dict[str, Any] | None
    """NVIDIA's checkpoints may describe it in a file of its own."""


def _read(path: Path) -> dict[str, Any]:
    """Python wrote it, so it may hold Infinity, which only this decoder takes."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise PronyError(f"{path} is over {MAX_BYTES >> 20} MiB, so it is not a model's config.", FIX)
        document = json.loads(data)
    except OSError as error:
        raise PronyError(f"Cannot read {path}: {error.strerror}.", FIX) from None
    except (ValueError, RecursionError) as error:
        raise PronyError(f"{path} is not valid JSON: {error}.", FIX) from None
    if not isinstance(document, dict):
        raise PronyError(f"{path} is not a model's config: it holds no object.", FIX)
    return document


def config_at(path: Path) -> ConfigFiles:
    path = path / CONFIG if path.is_dir() else path
    config = _read(path)
    if not {"model_type", "architectures", "text_config", "hidden_size"} & config.keys():
        raise PronyError(f"{path} is not a model's config: it has no model_type.", FIX)
    beside = path.with_name(path.name.removesuffix(CONFIG) + QUANTIZATION)
    return ConfigFiles(config, _read(beside) if beside.is_file() else None)


def _download(name: str, file: str) -> None:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    # Without a network, a download retries for half a minute. This call fails at once.
    size = get_hf_file_metadata(hf_hub_url(name, file), timeout=HUB_SECONDS / 2).size
    if (size or 0) > MAX_BYTES:
        raise ValueError(f"its {file} is over {MAX_BYTES >> 20} MiB")
    hf_hub_download(name, file)


def _reason(error: Exception) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return f"the hub answered {status}. Check the name; a gated or private model needs HF_TOKEN"
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


def _fetch(name: str, files: list[str], outcome: SimpleQueue[str]) -> None:
    """Into the cache. The outcome is why the config could not be had, or empty."""
    failure = ""
    for file in files:
        try:
            _download(name, file)
        except Exception as error:  # the hub's client raises its own errors, its HTTP library's and the system's
            if file == CONFIG:
                failure = _reason(error)
            break
    outcome.put(failure)


def _cached(name: str, file: str) -> Path | None:
    if not HUB_NAME.fullmatch(name):
        raise NoFigure(f"The model's name, {quoted(name)}, is not one on Hugging Face. {FIX}")
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(name, file)
    return Path(found) if isinstance(found, str) else None


def config_on_hub(name: str) -> ConfigFiles:
    wanted = [file for file in (CONFIG, QUANTIZATION) if not _cached(name, file)]
    outcome: SimpleQueue[str] = SimpleQueue()
    Thread(target=_fetch, args=(name, wanted, outcome), daemon=True).start()
    try:
        failure = outcome.get(timeout=HUB_SECONDS)
    except Empty:
        failure = f"the hub did not answer within {HUB_SECONDS} s"
    if not (path := _cached(name, CONFIG)):
        cause = f"Cannot get the {CONFIG} of {name}: {failure.rstrip('.') or 'it is not in the cache'}."
        raise NoFigure(f"{cause} {FIX}")
    return config_at(path)


def is_model_folder(name: str) -> bool:
    try:
        return name.startswith("/") and Path(name, CONFIG).is_file()
    except OSError:
        return False


def config_anywhere(name: str) -> ConfigFiles:
    """Of the model that a run names."""
    return config_at(Path(name)) if is_model_folder(name) else config_on_hub(name)


def config_on_disk(name: str) -> ConfigFiles:
    """The same, without asking the hub."""
    path = Path(name) if is_model_folder(name) else _cached(name, CONFIG)
    if not path:
        raise NoFigure(f"The {CONFIG} of {name} is not on this machine. prony explain gets it from Hugging Face.")
    return config_at(path)


def no_config(_name: str) -> ConfigFiles:
    """For a service that others share: a name in their runs must not choose a file that it reads."""
    raise NoFigure(f"The cluster does not look for a model's {CONFIG}. Download the run, and use prony explain.")


def given_config(text: str) -> ConfigFiles:
    """A path that does not exist is an error, unless it has the shape of a name on the hub."""
    if page := HUB_PAGE.fullmatch(text):
        return config_on_hub(page[1])
    path = Path(text).expanduser()
    if HUB_NAME.fullmatch(text) and not text.endswith(".json") and not path.exists():
        return config_on_hub(text)
    return config_at(path)
