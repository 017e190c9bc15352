"""`prony dataset anonymize`."""

import gzip
from contextlib import nullcontext, suppress
from pathlib import Path

from prony._output.notes import note
from prony_common.errors import PronyError, UsageError
from prony_common.files import commit
from prony_common.plan import DatasetInfo
from prony_workload.datasets.account import counted
from prony_workload.datasets.loader import FileFacts
from prony_workload.datasets.packed import Dataset
from prony_workload.datasets.sessions.anonymous import anonymous_lines
from prony_workload.datasets.sessions.blocks import Blocks
from prony_workload.tokenizer import TokenCounter


def check_output(path: Path, source: Path) -> None:
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a plain file.", "Give -o a file's name.")
    if path.exists() and source.exists() and path.samefile(source):
        raise UsageError(f"{path} is the input, whose text would be lost.", "Give -o another name.")


def _note_losses(info: DatasetInfo, facts: FileFacts, keeps_history: bool) -> None:
    if facts.estimated:
        note("Texts are counted in words. --tokenizer counts their tokens.")
    if media := sorted(facts.kinds & {"images", "audios", "videos"}):
        note(f"The input's {' and '.join(media)} are left out.")
    if len(info.pools) > 1:
        note("Each row of the pool is a request of its own. A run of the pool would join one from each file.")
    if info.history and info.requests > info.conversations and not keeps_history:
        note("Some turns are whole conversations, so all are written whole, with made-up replies.")


def anonymize(
    dataset: Dataset, info: DatasetInfo, facts: FileFacts, count_tokens: TokenCounter | None, path: Path
) -> None:
    blocks = Blocks(dataset, info, count_tokens)
    keeps_history = blocks.keeps_history()
    draft_path = path.with_name(f".{path.name}.partial")
    try:
        with draft_path.open("wb") as draft:
            # A gzip header would otherwise have a name and a time.
            with (
                gzip.GzipFile("", "wb", fileobj=draft, mtime=0) if path.suffix == ".gz" else nullcontext(draft) as file
            ):
                file.writelines(anonymous_lines(blocks, info, blocks.block_size, keeps_history))
            commit(draft, path)
    except OSError as error:
        raise PronyError(f"Cannot write {path}: {error.strerror}.", "Check -o.") from None
    finally:
        with suppress(OSError):
            draft_path.unlink()
    _note_losses(info, facts, keeps_history)
    size = f"{counted(info.conversations, 'session')} with {counted(info.requests, 'request')}"
    print(f"Wrote {path}: {size}. Replay it with prony profile --input-file {path}")
