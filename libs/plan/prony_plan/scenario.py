"""The rules of --scenario inferencex-agentx-mvp, as AIPerf 0.13.0 has them, and of agentx-harness's agentx."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

from prony_common.errors import UsageError
from prony_plan.pace import is_paced
from prony_plan.spellings import Setting, as_profiling, settings_in

if TYPE_CHECKING:
    from prony_plan.options import Options
    from prony_plan.settings.load import PhaseConfig

DEFAULT_DURATION_S = 1800
SHORTEST_DURATION_S = 900
IDLE_CAP_S = 10
CACHE_BUST: Final = "first_turn_prefix"
PINNED_CORPUS = re.compile(r"semianalysis_cc_traces_weka_(with_subagents(_060[258]26)?|06(13|15|21)26)(_256k)?")
PINNED_REPOSITORY = "semianalysisai/cc-traces-weka-062126"
REFUSED = ("ignore_trace_delays", "inter_turn_delay_cap_seconds", "trace_idle_gap_cap_seconds", "synthesis.max_isl")
AGENTX = {
    "benchmark_duration": 3600,
    "trajectory_start_min_ratio": 0.25,
    "trajectory_start_max_ratio": 0.75,
    "random_seed": 42,
    "failed_request_threshold": 0.1,
    "warmup_requests_per_lane": 10,
    "agentic_warmup_grace_period": 1800,
    "trace_idle_gap_cap_seconds": 300,
    "num_dataset_entries": 393,
    "slice_duration": 1,
}


def with_agentx_defaults(settings: list[Setting]) -> list[Setting]:
    given = {as_profiling(each.path) for each in settings}
    defaults = (each._replace(name="--scenario agentx") for each in settings_in(AGENTX) if each.path not in given)
    return [*defaults, *settings]


def _impose(options: "Options", phase: "PhaseConfig") -> None:
    """What the user has left open."""
    config = options.config
    config.endpoint.extra = {"ignore_eos": True} | config.endpoint.extra
    if "dataset.cache_bust.target" not in options.names:
        config.dataset.cache_bust.target = CACHE_BUST
    phase.duration = phase.duration or DEFAULT_DURATION_S
    if phase.system_idle_gap_cap_seconds is None:
        phase.system_idle_gap_cap_seconds = IDLE_CAP_S
    if not is_paced(phase):
        phase.timing_mode = "agentic_replay"


def _broken_rules(options: "Options", phase: "PhaseConfig") -> Iterator[str]:
    config = options.config
    dataset = config.dataset
    is_pinned = PINNED_CORPUS.fullmatch((dataset.dataset or "").lower().replace("-", "_"))
    if not is_pinned and dataset.hf_weka_dataset != PINNED_REPOSITORY:
        yield "a pinned corpus, such as --public-dataset semianalysis_cc_traces_weka_062126"
    if phase.timing_mode != "agentic_replay":
        yield "a concurrency, with no rate or fixed schedule"
    if not config.endpoint.streaming:
        yield "streaming"
    if config.endpoint.extra["ignore_eos"] in (False, "no", "0"):
        yield "ignore_eos"
    if dataset.cache_bust.target != CACHE_BUST:
        yield f"--cache-bust {CACHE_BUST}"
    if (phase.duration or 0) < SHORTEST_DURATION_S:
        yield f"a duration of at least {SHORTEST_DURATION_S} s"
    if phase.system_idle_gap_cap_seconds != IDLE_CAP_S:
        yield f"--system-idle-gap-cap-seconds {IDLE_CAP_S}"
    for key in REFUSED:
        if key == "trace_idle_gap_cap_seconds" and phase.warmup_requests_per_lane:
            continue  # only agentx-harness has that warm-up, and its rules allow this cap
        if (name := options.names.get(f"dataset.{key}")) and getattr(dataset, key, None) is not False:
            yield f"no {name}"


def apply_scenario(options: "Options") -> None:
    scenario = f"The scenario {options.config.scenario}"
    if not options.has_input_file:
        raise UsageError(
            f"{scenario} replays recorded agents.", "Add --public-dataset semianalysis_cc_traces_weka_062126."
        )
    measured = [phase.config for phase in options.phases if phase.config.kind == "profiling"]
    for phase in measured:
        _impose(options, phase)
    broken = dict.fromkeys(rule for phase in measured for rule in _broken_rules(options, phase))
    if broken and not options.config.unsafe_override:
        fix = "Change these settings, or add --unsafe-override. With it, the result is not a valid submission."
        raise UsageError(f"{scenario} needs {'; '.join(broken)}.", fix)
    if broken:
        options.notes.append(f"{scenario} needs {'; '.join(broken)}. So this run is no valid submission.")
    options.config.unsafe_override = bool(broken)
