"""`prony dataset inspect` and `prony dataset anonymize`."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from prony._arguments import Parser, positive
from prony._benchmark_flags import add_flag, given_flags
from prony._commands.dataset_anonymize import anonymize, check_output
from prony._output.notes import note
from prony_common.errors import UsageError, printable
from prony_common.files import pretty_json
from prony_plan.loader import benchmark_from_flags
from prony_plan.packing import pack_dataset
from prony_plan.settings.workload import READING_FLAGS
from prony_workload.datasets.account import counted
from prony_workload.datasets.describe import describe
from prony_workload.datasets.formats import BY_NAME, SESSION_FORMATS
from prony_workload.datasets.packed import Dataset
from prony_workload.datasets.sessions.cache import USUAL_CONCURRENCY
from prony_workload.tokenizer import find_tokenizer, note_on, token_counter

DESCRIPTION = """inspect shows an input's format, lengths, arrival rate, prefix reuse and the cache that it needs.
anonymize writes it as lengths, times and block ids, with no text, so that it can be shared."""
TITLE_WIDTH = 15


def _lines(figures: dict[str, Any]) -> dict[str, str]:
    def spread(values: dict[str, Any]) -> str:
        return f"{values['unit']}: " + "  ".join(
            f"{name} {value:,.0f}" for name, value in values.items() if name != "unit"
        )

    lines = {"Format": printable(figures["read_as"]), "Requests": f"{figures['requests']:,}"}
    if figures["subagents"]:
        own = figures["requests"] - figures["top_level_requests"]
        lines["Sessions"] = f"{figures['sessions']:,}; {spread(figures['turns'] | {'unit': 'requests'})}"
        lines["Subagents"] = f"{figures['subagents']:,}, with {counted(own, 'request')}"
    elif figures["conversations"] != figures["requests"]:
        lines["Conversations"] = f"{figures['conversations']:,}; {spread(figures['turns'])}"
    for side in ("input", "output"):
        lengths = figures[f"{side}_length"]
        total = figures[f"{side}_tokens"]
        in_all = f"; {total:,} in all" if total is not None else "; --tokenizer counts tokens"
        lines[side.title()] = spread(lengths) + in_all if lengths else "not given"
    lines["Arrivals"] = "no timestamps"
    if (span := figures["span_seconds"]) is not None:
        mean = f"{figures['requests_per_second']:,.2f} a second on average, " if span else ""
        lines["Arrivals"] = f"over {span:,.1f} s: {mean}{figures['peak_requests_per_second']:,} in the busiest second"
    if figures["peak_context"] is not None and figures["input_length"]:
        lines["Peak context"] = f"{figures['peak_context']:,} {figures['input_length']['unit']}, with the reply"
    reuse = figures["prefix_reuse"]
    lines["Prefix reuse"] = "unknown: the input has no hash ids, and no text as long as a block"
    if reuse is not None:
        lines["Prefix reuse"] = f"{reuse:.1%} of the input tokens were seen before"
    if figures["cache"] and figures["cache"]["reused_blocks"]:
        lines["Cache"] = "\n".ljust(1 + TITLE_WIDTH).join(_cache_lines(figures))
    return lines


def _cache_lines(figures: dict[str, Any]) -> Iterator[str]:
    cache = figures["cache"]
    at_once = cache["concurrency"]
    when = f"with {counted(at_once, 'session')} at once" if at_once else "at the recorded times"
    part = f", for the first {cache['requests']:,} requests" if cache["requests"] < figures["requests"] else ""
    yield f"hit rates of one LRU cache, {when} (--concurrency changes that){part}"
    unit = figures["input_length"]["unit"]
    rates = [each for each in cache["hit_rates"] if each["tokens"] < cache["tokens_for_best"]]
    for each in rates:
        yield f"{each['tokens']:>13,} {unit}  {each['hit_rate']:6.1%}"
    yield f"{cache['tokens_for_best']:>13,} {unit}  {cache['best_hit_rate']:6.1%}, which no larger cache improves"


def _parser(action: str) -> Parser:
    parser = Parser("dataset", "inspect FILE | anonymize FILE -o OUT", DESCRIPTION)
    parser.add_argument("action", choices=["inspect", "anonymize"], metavar="inspect|anonymize")
    parser.add_argument("file", metavar="FILE", help="A file, a folder, or hf://datasets/OWNER/NAME.")
    for flag in READING_FLAGS:
        add_flag(parser, flag)
    parser.add_argument("--num-dataset-entries", type=positive, metavar="N", help="Read this many agents' sessions.")
    parser.add_argument("--tokenizer", metavar="NAME", help="Count the tokens of texts with this tokenizer.")
    if action == "anonymize":
        parser.add_argument("-o", "--output", type=Path, metavar="OUT", required=True, help="The file to write.")
    else:
        at_once = f"Sessions that share the cache. Default: as recorded, or else {USUAL_CONCURRENCY}."
        parser.add_argument("--concurrency", type=positive, metavar="N", help=at_once)
        parser.add_argument("-o", "--output", choices=("table", "json"), help="json prints more detail.")
    return parser


def main(arguments: list[str]) -> int:
    action = next((word for word in arguments if word in ("inspect", "anonymize")), "")
    options = _parser(action).read(arguments)
    if action == "anonymize":
        check_output(options.output, Path(options.file))
    reading = benchmark_from_flags("profile", given_flags(options, READING_FLAGS)).raw.options()
    reading.config.dataset.entries = options.num_dataset_entries
    if options.file.startswith("hf://"):
        reading.config.dataset.dataset = options.file
    else:
        reading.config.dataset.path = options.file
    count = None
    if options.tokenizer:
        definition = find_tokenizer(options.tokenizer)
        count = token_counter(definition)
        if text := note_on(definition):
            note(text)
    with tempfile.NamedTemporaryFile() as packed:
        info, facts = pack_dataset(reading, packed.file, count, note)  # type: ignore[arg-type]
        dataset = Dataset.open(Path(packed.name))
    if options.num_dataset_entries and BY_NAME[info.format] not in SESSION_FORMATS:
        raise UsageError(f"--num-dataset-entries is for agents' traces here, not for {info.format}.", "Leave it out.")
    if action == "anonymize":
        note(f"The input is read as {facts.reading}.")
        anonymize(dataset, info, facts, count, options.output)
        return 0
    figures = describe(dataset, info, facts, options.concurrency, count)
    if options.output == "json":
        print(pretty_json(figures).decode(), end="")
    else:
        print("\n".join(title.ljust(TITLE_WIDTH) + text for title, text in _lines(figures).items()))
    return 0
