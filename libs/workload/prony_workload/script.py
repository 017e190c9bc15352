"""What each conversation of a run says, as a pure function of the workload and the conversation's index."""

from functools import cached_property, lru_cache
from math import ceil
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.random import default_rng
from numpy.typing import NDArray

from prony_common.plan import MAX_TURNS, MILLISECOND, SECOND, Lanes, Length, Phase, Workload
from prony_workload import graphs, media
from prony_workload.cache_bust import MARK_TOKENS, is_for_each_conversation
from prony_workload.datasets.packed import NO_TIME, Content, Dataset
from prony_workload.datasets.steps import decode_step
from prony_workload.draws import BLOCK, Draws, Purpose, chance, draw, pick, scramble
from prony_workload.graphs import Graph
from prony_workload.prompts import BlockPrompt, Kind, Prompts

PRIMING_SPREAD_S = 10


class Turn(NamedTuple):
    content: Content
    input_tokens: int
    output_tokens: int | None


def priming_spread_s(phase: Phase) -> float:
    """The time over which a warm-up of lanes sends its requests."""
    if phase.lanes and phase.lanes.at_once:
        return 0
    return PRIMING_SPREAD_S if phase.idle_cap is None else phase.idle_cap


def _planned_turns(phase: Phase, index: int) -> int | None:
    """Where the phase, and not the session, decides how many requests it has."""
    if not phase.multi_turn:
        return 1
    return phase.last_turns if index + 1 == phase.sessions else None


class Script:
    """A conversation's `number` counts through the whole run, and its `index` through one phase. Its `entry` is one of
    the workload's distinct conversations. When those run out, another `lap` over them begins.
    """

    def __init__(self, workload: Workload, dataset: Dataset | None) -> None:
        self._workload = workload
        self._dataset = dataset
        self._seed = workload.seed
        info = workload.dataset
        self._entries = min(info.conversations, workload.entries or info.conversations) if info else workload.entries
        self._turn_counts = Draws(workload.turns, self._seed, Purpose.TURNS) if workload.turns else None
        delay = workload.turn_delay_ms
        self._delays = Draws(delay, self._seed, Purpose.DELAY, least=0) if delay else None
        self._lengths = lru_cache(maxsize=64)(self._draw_lengths)
        self._order = lru_cache(maxsize=2)(self._shuffled_entries)
        self._graph = lru_cache(maxsize=256)(self._read_graph)
        self.has_graphs = workload.has_graphs
        has_more = (
            workload.cache_bust_at != "none" or workload.prefix_pool or workload.rankings or media.is_wanted(workload)
        )
        self.is_plain = not (dataset or has_more or workload.batch_size > 1)
        """Whether each turn is one synthetic text."""

    @cached_property
    def prompts(self) -> Prompts:
        return Prompts(self._workload.vocabulary, self._seed)

    def _shuffled_entries(self, lap: int) -> NDArray[np.int64]:
        return default_rng([self._seed, Purpose.ORDER, lap]).permutation(self._entries or 1)

    def entry(self, number: int) -> int:
        if not self._entries:
            return number
        lap, position = divmod(number, self._entries)
        if self._workload.sampling == "shuffle":
            return int(self._order(lap)[position])
        if self._workload.sampling == "random":
            return scramble(self._seed, Purpose.ORDER, number) % self._entries
        return position

    def _whole_length(self, entry: int) -> int:
        if self._dataset:
            return self._dataset.turn_count(entry)
        turns = min(self._turn_counts(entry), MAX_TURNS) if self._turn_counts else 1
        return turns + sum(self._subagent_lengths(entry))

    def _subagent_lengths(self, entry: int) -> list[int]:
        if not (subagents := self._workload.subagents):
            return []
        random = default_rng([self._seed, Purpose.SUBAGENTS, entry])
        lengths: list[int] = draw(subagents.turns, random, int(draw(subagents.count, random, 1, least=0)[0])).tolist()
        return lengths

    def _read_graph(self, entry: int) -> Graph:
        if self._dataset:
            return Graph(
                {turn: decode_step(data).step for turn, data in enumerate(self._dataset.packed_contents(entry))}
            )
        lengths = self._subagent_lengths(entry)
        turns = self._whole_length(entry) - sum(lengths)
        starts = [scramble(self._seed, Purpose.SUBAGENTS, entry, n) % max(1, turns - 1) for n in range(len(lengths))]
        return graphs.with_subagents(turns, list(zip(starts, lengths, strict=True)))

    def _lane(self, phase: Phase, lanes: Lanes, number: int) -> Graph:
        assert self._dataset
        entry = self.entry(number)
        steps = self._graph(entry).steps
        times = [self._dataset.row(entry, turn).at for turn in steps]
        share = lanes.earliest + (lanes.latest - lanes.earliest) * chance(self._seed, Purpose.INSTANT, number)
        instant = min(times) + int(share * (max(times) - min(times)))
        later = sorted(time for time in times if time >= instant)
        start = later[min(lanes.ahead, len(later) - 1)] if lanes.ahead else instant
        if phase.kind == "warmup":
            primers = graphs.priming(steps, times, instant, round(priming_spread_s(phase) * SECOND))
            return graphs.hurried(primers, {n: step for n, step in steps.items() if instant <= times[n] < start})
        return graphs.resumed(steps, times, start, lanes.at_once)

    def graph(self, phase: Phase, index: int) -> Graph:
        if phase.lanes and index < phase.lanes.count:
            lane = self._lane(phase, phase.lanes, phase.first + index)
            return lane.cut_to(_planned_turns(phase, index) or len(lane.steps))
        turns = self.turn_count(phase, index)
        info = self._workload.dataset
        if self.has_graphs:
            return self._graph(self.entry(phase.first + index)).cut_to(turns)
        return graphs.chain(turns, not info or info.history)

    def turn_count(self, phase: Phase, index: int) -> int:
        """The requests of a session, its subagents' too."""
        if planned := _planned_turns(phase, index):
            return planned
        if phase.lanes and index < phase.lanes.count:
            return len(self._lane(phase, phase.lanes, phase.first + index).steps)
        turns = self._whole_length(self.entry(phase.first + index))
        if phase.users and index < phase.users:  # the first users start partway through their conversations
            turns = ceil(turns * (index + 1) / phase.users)
        return turns

    def count_requests(self, phase: Phase, indices: range) -> int:
        return sum(self.turn_count(phase, index) for index in indices) if phase.multi_turn else len(indices)

    def pause(self, number: int, turn: int) -> tuple[int, int | None]:
        """The think time before a turn, and the turn's own time in a trace."""
        entry = self.entry(number)
        delay = NO_TIME
        at = NO_TIME
        if self._dataset and self.has_graphs:  # its waits have the delays
            return 0, None
        if self._dataset:
            row = self._dataset.row(entry, turn)
            delay = row.delay
            at = row.at
        if delay == NO_TIME:
            delay = self._delays(entry, turn) * MILLISECOND if self._delays else 0
        return delay, None if at == NO_TIME else at

    def preamble(self, number: int, is_subagent: bool = False) -> tuple[str | None, str | None, int]:
        """The system prompt, the user's context, and their length."""
        workload = self._workload
        system = workload.system_prompt or self.prompts.text(0, workload.system_tokens, Kind.SYSTEM)
        context_tokens = 0 if is_subagent else workload.context_tokens
        context = self.prompts.text(self.entry(number), context_tokens, Kind.CONTEXT)
        return system or None, context or None, workload.system_tokens + context_tokens

    def _draw_lengths(self, block: int, turn: int) -> list[tuple[int, int | None]]:
        workload = self._workload
        random = default_rng([self._seed, Purpose.LENGTHS, block, turn])
        pairs: list[tuple[float, Length, Length | None]] = [*workload.mixture] or [(1.0, workload.isl, workload.osl)]
        chosen = pick([weight for weight, _, _ in pairs], random, BLOCK), np.arange(BLOCK)
        inputs = np.array([draw(isl, random, BLOCK) for _, isl, _ in pairs])[chosen] - workload.template_tokens
        if turn == 0 and is_for_each_conversation(workload.cache_bust_at):
            inputs -= MARK_TOKENS
        outputs = np.array([draw(osl, random, BLOCK) if osl else [None] * BLOCK for _, _, osl in pairs])[chosen]
        return list(zip(inputs.clip(1).tolist(), outputs.tolist(), strict=True))

    def plain_turn(self, number: int, turn: int) -> tuple[str, int, int | None]:
        entry = self.entry(number) if self._entries else number
        tokens, limit = self._lengths(entry // BLOCK, turn)[entry % BLOCK]
        return self.prompts.text(entry, tokens, variant=turn), tokens, limit

    def turn(self, phase: Phase, number: int, turn: int, latest: dict[int, BlockPrompt] | None = None) -> Turn:
        """`latest` keeps the last prompt of each of the session's agents. It only saves time."""
        if self.is_plain:
            text, tokens, limit = self.plain_turn(number, turn)
            return Turn(Content([text]), tokens, limit)
        entry = self.entry(number)
        has_lengths = self._workload.osl or not self._dataset
        tokens, limit = self._lengths(entry // BLOCK, turn)[entry % BLOCK] if has_lengths else (0, None)
        if self._dataset:
            built = self._from_file(self._dataset, phase, number, turn, limit, {} if latest is None else latest)
            return self._with_prefix(built, entry, turn)
        return self._with_media(self._synthetic(entry, turn, tokens, limit), entry, turn)

    def has_own_text(self, number: int, turn: int) -> bool:
        """Whether the turn's prompt comes from a file, with no random words added."""
        workload = self._workload
        has_random_system = workload.system_tokens and not workload.system_prompt
        if not self._dataset or has_random_system or workload.context_tokens or workload.prefix_tokens:
            return False
        if workload.dataset and workload.dataset.pools:
            return True
        content = self._dataset.content(self._dataset.row(self.entry(number), turn))
        return bool(content and content.says_something)

    def _synthetic(self, entry: int, turn: int, tokens: int, limit: int | None) -> Turn:
        workload = self._workload
        text = self.prompts.text
        if rankings := workload.rankings:
            random = default_rng([self._seed, Purpose.PASSAGES, entry])
            query = int(draw(rankings.query_tokens, random, 1)[0])
            lengths = draw(rankings.passage_tokens, random, int(draw(rankings.passages, random, 1)[0])).tolist()
            passages = [text(entry, length, Kind.PASSAGE, n) for n, length in enumerate(lengths)]
            return Turn(Content(query=text(entry, query), passages=passages), query + sum(lengths), None)
        # Only a first turn has a prefix. It is partly a share of the prompt's own length, and partly added to it.
        shared = round(tokens * workload.prefix_share) if turn == 0 else 0
        added = workload.prefix_tokens if turn == 0 else 0
        rest = text(entry, tokens - shared, variant=turn, opens=not (shared or added))
        texts = [self._prefix(entry, shared + added) + rest]
        for n in range(1, workload.batch_size):
            texts.append(text(entry, tokens, variant=turn + n * MAX_TURNS))
        return Turn(Content(texts), tokens * workload.batch_size + added, limit)

    def _prefix(self, entry: int, tokens: int) -> str:
        member = scramble(self._seed, Purpose.PREFIX, entry) % (self._workload.prefix_pool or 1)
        return self.prompts.text(member, tokens, Kind.PREFIX)

    def _with_prefix(self, built: Turn, entry: int, turn: int) -> Turn:
        content = built.content
        tokens = self._workload.prefix_tokens
        if turn or not tokens or not content.texts:
            return built
        texts = [f"{self._prefix(entry, tokens)} {content.texts[0]}", *content.texts[1:]]
        return Turn(replace(content, texts=texts), built.input_tokens + tokens, built.output_tokens)

    def _with_media(self, built: Turn, entry: int, turn: int) -> Turn:
        if media.is_wanted(self._workload):
            media.add(built.content, self._workload, entry, turn)
        return built

    def _from_file(
        self, dataset: Dataset, phase: Phase, number: int, turn: int, limit: int | None, latest: dict[int, BlockPrompt]
    ) -> Turn:
        info = self._workload.dataset
        assert info
        if info.pools:
            return self._from_pools(dataset, info.pools, number, limit)
        row = dataset.row(self.entry(number), turn)
        if row.output_tokens >= 0:
            limit = max(1, row.output_tokens)
        if phase.lanes and phase.kind == "warmup":  # only its prompt has to reach the cache
            limit = 1
        content = dataset.content(row) or Content()
        if content.says_something:
            return Turn(content, row.input_tokens, limit)
        # The row has only lengths. Each lap, and a warm-up, gets different text, so that it misses the server's cache.
        lap = number // (self._entries or 1)
        variant = 2 * lap + 1 if phase.kind == "warmup" and not phase.lanes else 2 * lap
        tokens = max(1, row.input_tokens)
        if info.graphs:
            # The mark sets the plays apart, and what comes before it is shared, as it was when recorded.
            if is_for_each_conversation(self._workload.cache_bust_at):
                variant = 0
            graph = self._graph(self.entry(number))
            step = graph.steps[turn]
            parts = step.parts or (("user", tokens),)
            earlier = latest.pop(step.agent, None)
            recorded = dataset.hash_array(row)
            prompt = self.prompts.continued(earlier, recorded, info.block_size, parts, variant, (number, turn))
            if turn != graph.last_turns[step.agent]:
                latest[step.agent] = prompt
            roles = (role for role, _ in parts)
            content.messages = [{"role": role, "content": text} for role, text in zip(roles, prompt.texts, strict=True)]
            return Turn(content, tokens, limit)
        size = info.block_size
        text = self.prompts.text
        ids = dataset.hash_ids(row)[: ceil(tokens / size)]
        blocks = [
            text(hash_id, min(size, tokens - n * size), Kind.BLOCK, variant, opens=n == 0)
            for n, hash_id in enumerate(ids)
        ]
        blocks.append(text(number, tokens - len(ids) * size, variant=turn + variant * MAX_TURNS, opens=not ids))
        content.texts = ["".join(blocks)]
        return Turn(content, tokens, limit)

    def _from_pools(self, dataset: Dataset, pools: list[tuple[str, int, int]], number: int, limit: int | None) -> Turn:
        merged = Content()
        tokens = 0
        if self._workload.entries:
            number %= self._workload.entries
        for pool_number, (name, first, count) in enumerate(pools):
            row = dataset.row(first + scramble(self._seed, Purpose.ORDER, number, pool_number) % count, 0)
            drawn = dataset.content(row) or Content()
            tokens += row.input_tokens
            if name in ("query", "queries"):
                merged.query = " ".join(drawn.texts)
            elif drawn.query:
                merged.query = drawn.query
            merged.passages += drawn.passages
            if name in ("passage", "passages"):
                merged.passages += drawn.texts
            for field in ("texts", "images", "audios", "videos"):
                getattr(merged, field).extend(getattr(drawn, field))
        return Turn(merged, tokens, limit)
