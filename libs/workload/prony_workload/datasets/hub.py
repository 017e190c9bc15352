"""Fetches a public data set from the Hugging Face hub."""

import os
import re
from pathlib import Path

from prony_common.errors import PronyError

KNOWN = {"sharegpt": "anon8231489123/ShareGPT_Vicuna_unfiltered/ShareGPT_V3_unfiltered_cleaned_split.json"}
DATA_FILE = re.compile(r"\.(parquet|jsonl|json|csv|tsv)(\.gz)?$")
FIX = "Name it as OWNER/NAME or OWNER/NAME/FILE. A gated one needs HF_TOKEN."


def fetch(name: str) -> tuple[Path, int]:
    """The file, and how many other data files the data set has if none was named."""
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    from huggingface_hub import hf_hub_download, list_repo_files

    parts = KNOWN.get(name.lower(), name).removeprefix("hf://datasets/").split("/", 2)
    if len(parts) < 2:
        raise PronyError(f"Prony does not know the data set {name}.", FIX)
    repository = "/".join(parts[:2])
    files = parts[2:]
    try:
        listed = files or [file for file in list_repo_files(repository, repo_type="dataset") if DATA_FILE.search(file)]
        if not (
            files := sorted(
                (file for file in listed if "dataset_info" not in file), key=lambda f: ("train" not in f, f)
            )
        ):
            raise FileNotFoundError("it has no Parquet, JSON or CSV file")
        return Path(hf_hub_download(repository, files[0], repo_type="dataset")), len(files) - 1
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and the system's
        raise PronyError(f"Cannot get the data set {name}: {str(error).strip().partition(chr(10))[0]}", FIX) from None
