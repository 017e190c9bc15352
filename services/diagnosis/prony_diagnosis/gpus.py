"""Rules for GPUs that are held back, or that report errors."""

import numpy as np

from prony_analysis.targets import number
from prony_analysis.timeline import Track
from prony_common.findings import Finding
from prony_diagnosis.evidence import Evidence, finding, known, middle

# Bits of NVML's clock event reasons.
POWER_CAP = 0x04
POWER_BRAKE = 0x80
THERMAL = 0x20 | 0x40
THROTTLED_SHARE = 0.1
CLOCK_DROP = 0.9
BUSY_PERCENT = 50
HOT_C = {"nvidia": 83, "amd": 100}  # AMD reports the junction, which runs hotter
XIDS = {
    13: "a fault in a program",
    31: "a memory page fault",
    43: "a program was stopped",
    48: "a double-bit ECC error",
    63: "a memory row is to be remapped",
    64: "a memory row could not be remapped",
    74: "an NVLink error",
    79: "the GPU fell off the bus",
    94: "a contained ECC error",
    95: "an uncontained ECC error",
    119: "a GSP timeout",
}


def _flagged(evidence: Evidence, gpu: Track, bits: int, counter: str) -> float | None:
    """The share of the run in which the driver gave this reason. None if it reports no reasons."""
    timeline = evidence.timeline
    shares = []
    if len(reasons := known(timeline.during(gpu, "clock_reasons"))):
        shares.append(float((reasons.astype(np.int64) & bits > 0).mean()))
    if counter and (seconds := timeline.increase([gpu], counter)) is not None:
        shares.append(min(1, 1e9 * seconds / max(1, timeline.end_ns - timeline.start_ns)))
    return max(shares, default=None)


def _clock(evidence: Evidence, gpu: Track) -> tuple[float, str]:
    """The low clock under load as a share of the highest that this model showed, and that in words."""
    timeline = evidence.timeline
    busy = ~(timeline.during(gpu, "utilization") < BUSY_PERCENT)
    low = middle(timeline.during(gpu, "clock_mhz")[busy], 0.25)
    peers = [other for other in timeline.gpus if other.source == gpu.source]
    top = middle(np.concatenate([other.values("clock_mhz") for other in peers]), 1)
    return (low / top, f" Its clock fell to {number(low)} MHz, from {number(top)}.") if low < top else (1, "")


def _worst(findings: list[Finding]) -> Finding | None:
    return max(findings, key=lambda each: each.score, default=None)


def thermal_throttling(evidence: Evidence) -> Finding | None:
    found = []
    for gpu in evidence.timeline.gpus:
        share = _flagged(evidence, gpu, THERMAL, "thermal_violation_seconds")
        (clock, slowed) = _clock(evidence, gpu)
        hottest = middle(evidence.timeline.during(gpu, "temperature_c"), 1)
        if (hottest >= HOT_C.get(gpu.kind, 83) and clock < CLOCK_DROP) if share is None else share >= THROTTLED_SHARE:
            text = f"{gpu.name} was slowed for heat during {share:.0%} of the run." if share else f"{gpu.name} is hot."
            text += slowed + (f" It reached {hottest:.0f} °C." if hottest == hottest else "")
            step = "Check its cooling and the inlet temperature; until then its figures understate the hardware."
            title = "A GPU is throttled by heat"
            found.append(
                finding(
                    "thermal-throttling", title, text, step, rank=(0.86, 0.92), strength=1 - clock, firm=bool(share)
                )
            )
    return _worst(found)


def power_throttling(evidence: Evidence) -> Finding | None:
    """A busy GPU often touches its cap, so this takes a clock that really fell, or the power brake."""
    found = []
    for gpu in evidence.timeline.gpus:
        share = _flagged(evidence, gpu, POWER_CAP, "power_violation_seconds")
        (clock, slowed) = _clock(evidence, gpu)
        braked = (_flagged(evidence, gpu, POWER_BRAKE, "") or 0) >= THROTTLED_SHARE
        power, limit = (middle(evidence.timeline.during(gpu, name), 0.75) for name in ("power_w", "power_limit_w"))
        capped = power >= 0.97 * limit if share is None else share >= THROTTLED_SHARE
        unclocked = "clock_mhz" not in gpu.signals and (share or 0) >= 0.5
        if braked or (capped and clock < CLOCK_DROP) or unclocked:
            text = f"{gpu.name} was held back by " + ("the power brake." if braked else "its power limit")
            text += "" if braked else f" during {share:.0%} of the run." if share else "."
            text += slowed + (f" It drew {number(power)} W of {number(limit)} W." if power + limit > 0 else "")
            step = (
                "Check the host's power supplies."
                if braked
                else "Raise the limit (nvidia-smi -pl) if the rack allows it."
            )
            firm = braked or (bool(share) and not unclocked)
            title = "A GPU is throttled by power"
            found.append(
                finding("power-throttling", title, text, step, rank=(0.85, 0.9), strength=1 - clock, firm=firm)
            )
    return _worst(found)


def slow_gpu(evidence: Evidence) -> Finding | None:
    timeline = evidence.timeline
    found = []
    busy = [gpu for gpu in timeline.gpus if middle(timeline.during(gpu, "utilization")) >= BUSY_PERCENT]
    clocks = [middle(timeline.during(gpu, "clock_mhz"), 0.25) for gpu in busy]
    for gpu, clock in zip(busy, clocks, strict=True):
        peers = [
            each for other, each in zip(busy, clocks, strict=True) if other is not gpu and other.source == gpu.source
        ]
        explained = (_flagged(evidence, gpu, THERMAL | POWER_CAP | POWER_BRAKE, "") or 0) >= THROTTLED_SHARE
        if clock < CLOCK_DROP * (usual := middle(np.array(peers))) and not explained:
            text = (
                f"Under load it ran at {number(clock)} MHz, against {number(usual)} MHz on the host's other busy GPUs."
            )
            step = "A model that spans GPUs waits for the slowest: see nvidia-smi -q -d CLOCK,PERFORMANCE."
            found.append(
                finding(
                    "slow-gpu",
                    f"One GPU is slow: {gpu.name}",
                    text,
                    step,
                    rank=(0.83, 0.85),
                    strength=1 - clock / usual,
                )
            )
    return _worst(found)


def gpu_errors(evidence: Evidence) -> Finding | None:
    """The Xid field keeps its last value for ever, so only one that changed counts."""
    timeline = evidence.timeline
    grave = list[str]()
    mild = list[str]()
    for gpu in timeline.gpus:
        xids = gpu.values("xid")
        xids = known(np.append(np.nan_to_num(xids[:1]), xids))
        for code in dict.fromkeys(map(int, xids[1:][(np.diff(xids) != 0) & (xids[1:] > 0)])):
            grave.append(f"{gpu.name} reported Xid {code}{f' ({XIDS[code]})' if code in XIDS else ''}.")
        for kind, place in (("uncorrected", grave), ("corrected", mild)):
            if count := timeline.increase([gpu], f"ecc_{kind}"):
                place.append(f"{gpu.name} had {count:,.0f} {kind} ECC errors.")
    if not grave and not mild:
        return None
    return finding(
        "gpu-errors",
        "A GPU reported errors during the run",
        " ".join([*grave, *mild][:4]),
        "Read that host's kernel log for NVRM lines, and repeat the run on another GPU before you trust it.",
        rank=(0.5, 0.97),
        strength=bool(grave),
    )


RULES = (thermal_throttling, power_throttling, slow_gpu, gpu_errors)
