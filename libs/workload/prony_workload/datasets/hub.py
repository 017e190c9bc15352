"""Fetches a public data set from the Hugging Face hub."""

import re
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from prony_common.errors import PronyError, UsageError, nearest


class Known(NamedTuple):
    """A data set that AIPerf has a name for."""

    path: str
    split: str = "train"
    columns: dict[str, str] = {}
    subset: str | None = None


# Names of single files, and names of a subset's split and column.
KNOWN = {"sharegpt": "anon8231489123/ShareGPT_Vicuna_unfiltered/ShareGPT_V3_unfiltered_cleaned_split.json"}
KNOWN_PARTS = {
    "aimo": Known("AI-MO/NuminaMath-TIR", "train", {"text": "problem"}),
    "aimo_aime": Known("AI-MO/aimo-validation-aime", "train", {"text": "problem"}),
    "aimo_numina_cot": Known("AI-MO/NuminaMath-CoT", "train", {"text": "problem"}),
    "aimo_numina_1_5": Known("AI-MO/NuminaMath-1.5", "train", {"text": "problem"}),
    "spec_al_gsm8k": Known("openai/gsm8k", "test", {"text": "question"}, "main"),
    "spec_al_math500": Known("HuggingFaceH4/MATH-500", "test", {"text": "problem"}),
    "spec_al_humaneval": Known("openai/openai_humaneval", "test", {"text": "prompt"}),
    "spec_al_mbpp": Known("google-research-datasets/mbpp", "test", {"text": "text"}, "full"),
    "spec_al_mtbench": Known("HuggingFaceH4/mt_bench_prompts", "train", {"turns": "prompt"}),
    "instruct_coder": Known("likaixin/InstructCoder", "train", {"text": "instruction"}),
    "blazedit_5k": Known("vdaita/edit_5k_char", "train", {"text": "change_request", "context": "code"}),
    "blazedit_10k": Known("vdaita/edit_10k_char", "train", {"text": "change_request", "context": "code"}),
}
WEKA = "semianalysis_cc_traces_weka"
WEKA_CORPORA = {
    "": "-no-subagents-051826",
    "_no_subagents": "-no-subagents-051826",
    "_with_subagents": "-062126",
    "_with_subagents_256k": "-062126-256k",
} | {
    f"_{name}{size}": f"-{name}{size}".replace("_", "-")
    for name in (
        "with_subagents_060226",
        "with_subagents_060526",
        "with_subagents_060826",
        "061326",
        "061526",
        "062126",
    )
    for size in ("", "_256k")
}
KNOWN |= {WEKA + name: f"semianalysisai/cc-traces-weka{corpus}" for name, corpus in WEKA_CORPORA.items()}
DATA_FILE = re.compile(r"\.(parquet|jsonl|json|csv|tsv)(\.gz)?$")
FIX = "Name it as OWNER/NAME or OWNER/NAME/FILE. For a gated data set, set HF_TOKEN."


class Fetched(NamedTuple):
    path: Path
    name: str
    """Within the data set."""
    others: int
    """How many other files could have been chosen."""
    columns: dict[str, str]


def _known(name: str) -> Known:
    word = name.strip().lower().replace("-", "_")
    if word in KNOWN_PARTS:
        return KNOWN_PARTS[word]
    if word in KNOWN or "/" in name:
        return Known(KNOWN.get(word, name).removeprefix("hf://datasets/"))
    raise PronyError(f"Prony does not know the data set {name}.", nearest(word, [*KNOWN, *KNOWN_PARTS], FIX))


def _has_word(file: str, word: str) -> bool:
    return bool(re.search(rf"(^|[/._-]){re.escape(word)}($|[/._-])", file))


def _patterns(card: Path, subset: str) -> list[str]:
    """The files that a data set's card lists for a subset."""
    from huggingface_hub import metadata_load

    configs = (metadata_load(card) or {}).get("configs") or []
    patterns: list[str] = []
    for config in (each for each in configs if isinstance(each, dict) and each.get("config_name") == subset):
        entries = config.get("data_files") or [f"{config.get('data_dir', subset)}/*"]
        for entry in entries if isinstance(entries, list) else [entries]:
            paths = entry.get("path", []) if isinstance(entry, dict) else entry
            patterns += paths if isinstance(paths, list) else [paths]
    return patterns


def _of_subset(files: list[str], subset: str, card: Path | None) -> list[str]:
    patterns = _patterns(card, subset) if card else []
    chosen = [file for file in files if any(fnmatch(file, pattern) for pattern in patterns)]
    chosen = chosen or [file for file in files if subset in (*file.split("/"), Path(file).name.partition(".")[0])]
    if not chosen:
        folders = sorted({Path(file).parent.name for file in files} - {""})[:20]
        raise FileNotFoundError(f"it has no subset {subset}" + (f", but {', '.join(folders)}." if folders else "."))
    return chosen


def fetch(name: str, subset: str | None = None) -> Fetched:
    from huggingface_hub import hf_hub_download, list_repo_files

    known = _known(name)
    parts = known.path.split("/", 2)
    repository = "/".join(parts[:2])
    files = parts[2:]
    if files and subset:
        raise UsageError(f"{name} is one file, so it has no subset.", "Leave out --hf-subset.")

    def download(file: str) -> Path:
        return Path(hf_hub_download(repository, file, repo_type="dataset"))

    try:
        if not files:
            listing = list_repo_files(repository, repo_type="dataset")
            files = [file for file in listing if DATA_FILE.search(file) and "dataset_info" not in file]
            if subset := subset or known.subset:
                files = _of_subset(files, subset, download("README.md") if "README.md" in listing else None)
        if not files:
            raise FileNotFoundError("it has no Parquet, JSON or CSV file.")
        chosen = min(
            files,
            key=lambda file: (not _has_word(file, known.split), known.split not in file, "traces" not in file, file),
        )
        return Fetched(download(chosen), chosen, len(files) - 1, known.columns)
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and the system's
        reason = str(error).strip().partition("\n")[0]
        raise PronyError(f"Cannot get the data set {name}: {reason}", FIX) from None
