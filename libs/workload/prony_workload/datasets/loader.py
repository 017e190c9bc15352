"""Packs an input file for the workers. A bad row is an error with its line number; one left out is in a note."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.random import default_rng

from prony_common.errors import NotOffered, UsageError
from prony_common.plan import MAX_TURNS, MILLISECOND, SECOND, DatasetInfo
from prony_workload.datasets import reshaping, times, values
from prony_workload.datasets.account import Account, counted
from prony_workload.datasets.columns import Columns
from prony_workload.datasets.contents import prompt_text
from prony_workload.datasets.formats import BY_NAME, SESSION_FORMATS, Format
from prony_workload.datasets.layouts import read_blocks
from prony_workload.datasets.names import CONTENT_FIELDS
from prony_workload.datasets.packed import COUNTS, NO_TIME, ROW, Content
from prony_workload.datasets.sessions.recognition import common_format, session_files
from prony_workload.datasets.source import Source
from prony_workload.datasets.tables import MAX_ROWS, PLAIN_TEXT, Block, row_blocks
from prony_workload.datasets.turns import ContentWriter, FileFacts, write_hashes
from prony_workload.tokenizer import TokenCounter

__all__ = ["FileFacts", "Packer", "Source"]

POOL = BY_NAME["random-pool"]
MAX_DURATION_MS = 366 * 86_400_000
MAX_BATCH_BYTES = 8 << 30
NO_HISTORY = (
    "A session's rows are sent in order, each without the earlier turns, as in AIPerf. "
    "--custom-dataset-type mooncake sends them with their history."
)


def _is_pool(first_file: Path, source: Source) -> bool:
    """A folder of prompts or media is a pool. Any other folder holds the parts of one file."""
    columns = Columns(Source(first_file, columns=source.columns), Account())
    with suppress(UsageError, StopIteration):
        block = next(columns.requests(read_blocks(first_file, str(first_file), columns.known_columns, Account())))
        is_plain = block.columns.keys().isdisjoint({"timestamp", "messages", "payload", "session_id"})
        return is_plain and not block.columns.keys().isdisjoint(CONTENT_FIELDS)
    return True


def _renumbered(sessions: values.Integers) -> values.Integers:
    _, firsts, numbers = np.unique(sessions, return_index=True, return_inverse=True)
    return firsts[numbers]


def _sending_order(rows: np.ndarray, sessions: values.Integers, timed: bool) -> values.Integers:
    """A session is identified by the number of its first row."""
    keys = [sessions]
    if timed:
        times = np.where(rows["at"] == NO_TIME, np.iinfo(np.int64).max, rows["at"])
        starts = times.copy()
        np.minimum.at(starts, sessions, times)
        all_timed = np.ones(len(rows), bool)
        all_timed[sessions[rows["at"] == NO_TIME]] = False
        if (rows["at"][sessions] == NO_TIME).any():
            cause = "A session's first row has no timestamp, though other rows do."
            raise UsageError(cause, "Add a timestamp to that row.")
        # Sessions are sorted by their start. A session's turns are sorted by time if each of them has one.
        keys = [np.where(all_timed[sessions], times, 0), sessions, starts[sessions]]
    return np.lexsort(keys)


class Packer:
    def __init__(self, source: Source, output: BinaryIO, count_tokens: TokenCounter | None) -> None:
        self._source = source
        self._output = output
        self._count_tokens = count_tokens
        self.facts = FileFacts()
        self._account = self.facts.account
        self._columns = Columns(source, self._account)
        self._times = times.Times(source.time_unit, self._account)
        self._delays = times.Delays(source.time_unit, self._account)
        self._contents = ContentWriter(source, output, count_tokens, self.facts)
        self._rows = bytearray()
        self._sessions = bytearray()
        self._has_prompt = bytearray()
        self._durations = bytearray()  # kept only for a closed loop
        self._hash_ids = bytearray()  # kept only if they are to be changed
        self._session_numbers: dict[str, int] = {}
        self._pool: dict[str, list[str]] = {kind: [] for kind in ("texts", "images", "audios", "videos")}

    def _paths(self, where: Path) -> list[Path]:
        if not where.is_dir():
            return [where]
        paths = sorted(path for path in where.iterdir() if path.is_file() and not path.name.startswith("."))
        if not paths:  # as logs are kept, in a folder for each day or hour
            paths = sorted(path for path in where.rglob("[!.]*.json*") if path.is_file())
        for path in paths:
            if not self._source.may_read(path):
                raise NotOffered(f"{path.name} points to a file that this service does not offer.")
        return paths

    def _files(self, paths: list[Path]) -> Iterator[tuple[str, Iterator[Block]]]:
        source = self._source
        if isinstance(source.where, list):
            self._account.layout = "in the config"
            yield "records", row_blocks("records", source.where)
            return
        if source.where.is_dir() and paths and not self._columns.format and _is_pool(paths[0], source):
            self._columns.format = POOL
        for path in paths:
            name = source.name or str(path)
            blocks = read_blocks(path, name, self._columns.known_columns, self._account, source.format == PLAIN_TEXT)
            yield Path(name).name.partition(".")[0], blocks

    def _session_format(self, paths: list[Path]) -> str | None:
        if form := self._columns.format:
            return form.name if form in SESSION_FORMATS else None
        names_columns = any(self._source.columns.values())
        return common_format(session_files(paths)) if paths and not names_columns else None

    def pack(self) -> DatasetInfo:
        source = self._source
        paths = [] if isinstance(source.where, list) else self._paths(source.where)
        if not (name := self._session_format(paths)):
            return self._pack_rows(paths)
        if isinstance(source.where, list):
            raise UsageError(f"The format {name} is not read from a config's records.", "Put them in a file.")
        from prony_workload.datasets.sessions.packer import pack_sessions

        return pack_sessions(name, source, session_files(paths), self._output, self._count_tokens, self.facts)

    def _pack_rows(self, paths: list[Path]) -> DatasetInfo:
        pools = []
        for name, blocks in self._files(paths):
            first = self._count
            rows_before = self._columns.rows
            for block in self._columns.requests(blocks):
                if max(self._columns.rows, self._count + len(block)) > MAX_ROWS:
                    raise UsageError(f"{block.source} has over {MAX_ROWS:,} rows.", "Split it.")
                self._add(block)
            if self._columns.rows == rows_before or (self._count == first and self._columns.format == POOL):
                raise UsageError(f"The input {name} has no rows.", "Check --input-file.")
            pools.append((name, first, self._count - first))
        form = self._columns.format
        if not pools:
            raise UsageError(f"{self._source.where} has no files.", "Check --input-file.")
        if not form or not self._count:
            cause = " ".join([f"The input {pools[0][0]} has no row to send.", *self._account.notes()])
            raise UsageError(
                cause, "Check the file and the filters, or say what its columns mean with --input-columns."
            )
        self.facts.rows = self._columns.rows
        if len(pools) > 1:
            self._account.layout += f", {len(pools):,} files"
        return self._finish(form, pools if form == POOL else [])

    @property
    def _count(self) -> int:
        return len(self._rows) // ROW.itemsize

    def _new_rows(self, block: Block, is_stated: bool) -> np.ndarray:
        rows = np.zeros(len(block), ROW)
        rows["at"] = NO_TIME
        rows["delay"] = self._delays.read(block, is_stated) if "delay" in block.columns else NO_TIME
        rows["input_tokens"] = values.counts(block, "input_length")
        rows["output_tokens"] = values.counts(block, "output_length")
        return rows

    def _add(self, block: Block) -> None:
        form = self._columns.format
        assert form
        how = self._source.reshaping
        if how.batch_sizes:
            self._add_to_pool(block, form)
        is_stated = bool(self._source.format) and form.name != "log"
        rows = self._new_rows(block, is_stated or "hash_ids" in block.columns)
        ids = write_hashes(self._output, rows, block.columns["hash_ids"]) if "hash_ids" in block.columns else None
        kept = np.ones(len(rows), bool)
        has_prompt = ~kept
        if block.columns.keys() & {*CONTENT_FIELDS, "extra", "system", "tools"} or (rows["input_tokens"] < 0).any():
            kept, has_prompt = self._contents.add(block, rows, form)
        if form.name == "log":  # a request that failed has no tokens
            kept &= has_prompt | (rows["input_tokens"] > 0) | (rows["output_tokens"] > 0)
        if ids is not None and how.changes_prompts:
            self._hash_ids += ids[np.repeat(kept, rows["hash_count"])].tobytes()
        if not kept.all():
            what = "Left out, as there is no prompt and no count of input tokens"
            self._account.count(what, block.place(int(kept.argmin())), int((~kept).sum()))
            block = block.take(np.flatnonzero(kept).tolist())
            rows = rows[kept]
        self._times.add(block, form.time_unit, is_stated, is_log=form.name == "log")
        first = self._count
        sessions = np.arange(first, first + len(rows))  # a session is identified by the number of its first row
        for row, session in enumerate(block.columns.get("session_id", ())):
            if session is not None:
                sessions[row] = self._session_numbers.setdefault(str(session).strip(), first + row)
        self._sessions += sessions.tobytes()
        if how.closed_loop:
            self._durations += (values.counts(block, "duration", MAX_DURATION_MS).clip(0) * MILLISECOND).tobytes()
        self._has_prompt += has_prompt[kept].tobytes()
        self._rows += rows.tobytes()

    def _add_to_pool(self, block: Block, form: Format) -> None:
        for number, row in enumerate(block.rows() if form == POOL else ()):
            content = self._contents.content(block, number, row, form) or Content()
            for kind, items in self._pool.items():
                items += getattr(content, kind)

    def _batches(self, pools: list[tuple[str, int, int]]) -> np.ndarray:
        """Each draws its texts and its media separately from all that the pool has."""
        how = self._source.reshaping
        if len(pools) != 1:
            raise UsageError("A batch size needs a pool of one file.", "Pass --custom-dataset-type random_pool.")
        random = default_rng([how.seed, 3])
        sizes = {kind: how.batch_sizes.get(kind, 1) for kind, items in self._pool.items() if items}
        if not any(sizes.values()):
            raise UsageError("With these batch sizes, a request would hold nothing of the pool.", "Raise one.")
        if how.batches * sum(size * max(map(len, self._pool[kind])) for kind, size in sizes.items()) > MAX_BATCH_BYTES:
            raise UsageError(f"The batches may take over {MAX_BATCH_BYTES >> 30} GiB.", "Lower the batch sizes.")
        rows = np.zeros(how.batches, ROW)
        rows["at"] = rows["delay"] = NO_TIME
        rows["output_tokens"] = -1
        self.facts.kinds.clear()
        for row in rows:
            content = Content()
            for kind, size in sizes.items():
                setattr(content, kind, [self._pool[kind][n] for n in random.integers(len(self._pool[kind]), size=size)])
            row["content_at"], row["content_size"] = self._contents.write(content)
            [row["input_tokens"]] = self._contents.lengths([prompt_text(content)], "input_tokens")
        return rows

    def _reshaped(self, rows: np.ndarray, block_size: int) -> tuple[np.ndarray, values.Integers]:
        """The rows that remain, and their sessions."""
        how = self._source.reshaping
        remarks = self._account.remarks
        sessions = np.frombuffer(self._sessions, np.int64)
        has_prompt = np.frombuffer(self._has_prompt, bool)
        ids = np.frombuffer(self._hash_ids, np.int64)
        kept = reshaping.kept_rows(rows, sessions, how, remarks)
        if not kept.all():
            ids = ids[np.repeat(kept, rows["hash_count"])] if len(ids) else ids
            rows = rows[kept]
            has_prompt = has_prompt[kept]
            sessions = _renumbered(sessions[kept])
        if how.changes_prompts:
            changeable = (rows["hash_count"] > 0) & ~has_prompt
            reshaping.change_prompts(rows, ids, changeable, how, block_size, self._output)
            if others := int((~changeable).sum()):
                remarks.append(f"Not changed by the multipliers, which need hash ids: {counted(others, 'prompt')}.")
        if how.changes_outputs and "payload" in self.facts.kinds:
            cause = "The file has whole request bodies, whose output limits Prony does not change."
            raise UsageError(cause, "Set the limit with --extra-inputs max_tokens:N.")
        reshaping.change_outputs(rows, how, remarks)
        if how.closed_loop:
            order = _sending_order(rows, sessions, bool((rows["at"] != NO_TIME).any()))  # while each turn has its time
            rows = rows[order]
            has_prompt = has_prompt[order]
            sessions = _renumbered(sessions[order])
            reshaping.times_to_delays(rows, sessions, np.frombuffer(self._durations, np.int64)[kept][order])
        reshaping.cap_pauses(rows, how, remarks)
        if empty := int(((rows["output_tokens"] == 0) | ((rows["input_tokens"] == 0) & ~has_prompt)).sum()):
            remarks.append(f"{empty:,} rows have a length of 0, and are sent with a length of 1.")
        return rows, np.arange(len(rows)) if how.separate_turns else sessions

    def _describe_times(self, given: values.Integers) -> None:
        self.facts.in_order = bool((np.diff(given) >= 0).all())
        self._account.time_unit = f"{self._account.time_unit}, over {np.ptp(given) / SECOND:,.10g} s"
        if not self.facts.in_order:
            self._account.time_unit += ", sorted"

    def _finish(self, form: Format, pools: list[tuple[str, int, int]]) -> DatasetInfo:
        block_size = self._source.block_size or form.block_size
        rows = np.frombuffer(self._rows, ROW)
        rows["at"] = self._times.finish()
        self._delays.finish()
        timed = bool((rows["at"] != NO_TIME).any())
        if timed:
            self._describe_times(rows["at"][rows["at"] != NO_TIME])
        if self._source.reshaping.batch_sizes:
            rows = self._batches(pools)
            pools = [(pools[0][0], 0, len(rows))]
        if pools:
            sessions = np.arange(len(rows))
        else:
            rows, sessions = self._reshaped(rows, block_size)
        order = _sending_order(rows, sessions, timed)
        firsts = np.append(np.flatnonzero(np.diff(sessions[order], prepend=-1)), len(rows))
        if np.diff(firsts).max() > MAX_TURNS:
            raise UsageError(f"A conversation has over {MAX_TURNS:,} turns.", "Split it, or check session_id.")
        for start in range(0, len(order), 1 << 16):
            self._output.write(rows[order[start : start + (1 << 16)]].tobytes())
        self._output.write(firsts.astype("<i8").tobytes() + COUNTS.pack(len(rows), len(firsts) - 1))
        self._output.flush()
        if form.name == "single-turn" and len(firsts) - 1 < len(rows):
            self._account.remarks.append(NO_HISTORY)
        self.facts.reading = self._account.line(form.name)
        has_hash_ids = rows["hash_count"].any()  # they describe the whole prompt, history included
        return DatasetInfo(
            format=form.name,
            conversations=len(firsts) - 1,
            requests=len(rows),
            history=form.history and not has_hash_ids,
            timed=timed,
            block_size=block_size,
            pools=pools,
        )
