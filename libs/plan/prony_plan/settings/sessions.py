"""Agents: synthetic ones, starting points for workloads, and the rules of a published scenario."""

from typing import Literal

from msgspec import field

from prony_plan.settings.base import Flag, Section, common
from prony_plan.settings.distributions import LengthConfig, length_flags
from prony_plan.values import seconds

Preset = Literal["chat", "rag", "agent", "code", "summarize"]
Scenario = Literal["inferencex-agentx-mvp", "agentx"]


class SubagentsConfig(Section):
    count: LengthConfig = field(default_factory=LengthConfig)
    turns: LengthConfig = field(default_factory=LengthConfig)


FLAGS = [
    common("--workload", "workload", "NAME", "A starting point for lengths and turns. Other flags change it."),
    *length_flags("--subagents", "subagents.count", "Subagents that a synthetic session starts. Default: 0."),
    *length_flags("--subagent-turns", "subagents.turns", "Turns of a subagent. Default: 4."),
    Flag("--scenario", "scenario", "NAME", "Follow a published benchmark's rules, and say if the result counts."),
    Flag("--unsafe-override", "unsafe_override", True, "Run a scenario though its rules are broken."),
    Flag(
        "--trajectory-start-min-ratio",
        "profiling.trajectory_start_min_ratio",
        "R",
        "In a scenario, the first sessions begin at least this far into their traces. Default: 0.",
    ),
    Flag(
        "--trajectory-start-max-ratio", "profiling.trajectory_start_max_ratio", "R", "And at most this far. Default: 1."
    ),
    Flag("--burst-phase-starts", "profiling.burst_phase_starts", True, "Those sessions all begin at once."),
    Flag(
        "--agentic-warmup-grace-period",
        "profiling.agentic_warmup_grace_period",
        "S",
        "How long a scenario's warm-up waits for its replies. Default: no limit.",
        seconds,
    ),
    Flag(
        "--warmup-requests-per-lane",
        "profiling.warmup_requests_per_lane",
        "N",
        "A scenario's warm-up also plays this many further requests of each of the first sessions.",
    ),
    Flag(
        "--system-idle-gap-cap-seconds",
        "profiling.system_idle_gap_cap_seconds",
        "S",
        "When nothing is in flight, skip ahead so that the next request comes within this time.",
        seconds,
    ),
]
