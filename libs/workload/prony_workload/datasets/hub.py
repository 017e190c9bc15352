"""Fetches a public data set from the Hugging Face hub."""

import re
from pathlib import Path

from prony_common.errors import PronyError

KNOWN = {"sharegpt": "anon8231489123/ShareGPT_Vicuna_unfiltered/ShareGPT_V3_unfiltered_cleaned_split.json"}
DATA_FILE = re.compile(r"\.(parquet|jsonl|json|csv|tsv)(\.gz)?$")
FIX = "Name it as OWNER/NAME or OWNER/NAME/FILE. For a gated data set, set HF_TOKEN."


def fetch(name: str) -> tuple[Path, int]:
    """The file, and how many other data files the data set has if none was named."""
    from huggingface_hub import hf_hub_download, list_repo_files

    parts = KNOWN.get(name.lower(), name).removeprefix("hf://datasets/").split("/", 2)
    if len(parts) < 2:
        raise PronyError(f"Prony does not know the data set {name}.", FIX)
    repository = "/".join(parts[:2])
    files = parts[2:]
    try:
        if not files:
            files = [file for file in list_repo_files(repository, repo_type="dataset") if DATA_FILE.search(file)]
        files = [file for file in files if "dataset_info" not in file]
        if not files:
            raise FileNotFoundError("it has no Parquet, JSON or CSV file")
        chosen = min(files, key=lambda file: ("train" not in file, file))  # the training split first
        return Path(hf_hub_download(repository, chosen, repo_type="dataset")), len(files) - 1
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and the system's
        reason = str(error).strip().partition("\n")[0]
        raise PronyError(f"Cannot get the data set {name}: {reason}", FIX) from None
