"""Rules for GPUs that are throttled or slow, or that report errors."""

import numpy as np

from prony_analysis.targets import number
from prony_analysis.timeline import Track
from prony_common.findings import Finding
from prony_diagnosis.evidence import Evidence, finding, median, quantile, strongest, without_nan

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


def _throttled_share(evidence: Evidence, gpu: Track, bits: int, counter: str = "") -> float | None:
    """The share of the run in which the driver gave this reason. None if it reports no reasons."""
    timeline = evidence.timeline
    shares = []
    reasons = without_nan(timeline.during(gpu, "clock_reasons"))
    if len(reasons):
        shares.append(float((reasons.astype(np.int64) & bits > 0).mean()))
    seconds = timeline.increase([gpu], counter) if counter else None
    if seconds is not None:
        shares.append(min(1, 1e9 * seconds / max(1, timeline.end_ns - timeline.start_ns)))
    return max(shares, default=None)


def _clock_drop(evidence: Evidence, gpu: Track) -> tuple[float, str]:
    """The clock under load as a share of the highest on its host, and a sentence about that if it fell."""
    timeline = evidence.timeline
    busy = ~(timeline.during(gpu, "utilization") < BUSY_PERCENT)  # an unknown utilization counts as busy
    low = quantile(timeline.during(gpu, "clock_mhz")[busy], 0.25)
    peers = [other for other in timeline.gpus if other.source == gpu.source]
    top = quantile(np.concatenate([other.values("clock_mhz") for other in peers]), 1)
    if low < top:
        return low / top, f" Its clock fell to {number(low)} MHz, from {number(top)}."
    return 1, ""


def _thermal_throttling_of(evidence: Evidence, gpu: Track) -> Finding | None:
    share = _throttled_share(evidence, gpu, THERMAL, "thermal_violation_seconds")
    clock_share, clock_text = _clock_drop(evidence, gpu)
    hottest = quantile(evidence.timeline.during(gpu, "temperature_c"), 1)
    if share is None:
        throttled = hottest >= HOT_C.get(gpu.kind, 83) and clock_share < CLOCK_DROP
    else:
        throttled = share >= THROTTLED_SHARE
    if not throttled:
        return None
    text = f"{gpu.name} was throttled by heat during {share:.0%} of the run." if share else f"{gpu.name} is hot."
    text += clock_text
    if not np.isnan(hottest):
        text += f" It reached {hottest:.0f} °C."
    return finding(
        "thermal-throttling",
        "A GPU is throttled by heat",
        text,
        "Check its cooling and the inlet temperature; until then its figures understate the hardware.",
        rank=(0.86, 0.92),
        strength=1 - clock_share,
        firm=bool(share),
    )


def thermal_throttling(evidence: Evidence) -> Finding | None:
    return strongest(_thermal_throttling_of(evidence, gpu) for gpu in evidence.timeline.gpus)


def _power_throttling_of(evidence: Evidence, gpu: Track) -> Finding | None:
    """A busy GPU often touches its power cap, so this also needs a clock that fell, or the power brake."""
    share = _throttled_share(evidence, gpu, POWER_CAP, "power_violation_seconds")
    clock_share, clock_text = _clock_drop(evidence, gpu)
    braked = (_throttled_share(evidence, gpu, POWER_BRAKE) or 0) >= THROTTLED_SHARE
    power, limit = (quantile(evidence.timeline.during(gpu, name), 0.75) for name in ("power_w", "power_limit_w"))
    capped = power >= 0.97 * limit if share is None else share >= THROTTLED_SHARE
    capped_with_unknown_clock = "clock_mhz" not in gpu.signals and (share or 0) >= 0.5
    if not (braked or (capped and clock_share < CLOCK_DROP) or capped_with_unknown_clock):
        return None
    if braked:
        text = f"{gpu.name} was throttled by the power brake."
    elif share:
        text = f"{gpu.name} was throttled by its power limit during {share:.0%} of the run."
    else:
        text = f"{gpu.name} was throttled by its power limit."
    text += clock_text
    if power + limit > 0:
        text += f" It drew {number(power)} W of {number(limit)} W."
    return finding(
        "power-throttling",
        "A GPU is throttled by power",
        text,
        "Check the host's power supplies." if braked else "Raise the limit (nvidia-smi -pl) if the rack allows it.",
        rank=(0.85, 0.9),
        strength=1 - clock_share,
        firm=braked or (bool(share) and not capped_with_unknown_clock),
    )


def power_throttling(evidence: Evidence) -> Finding | None:
    return strongest(_power_throttling_of(evidence, gpu) for gpu in evidence.timeline.gpus)


def _slower_than_peers(evidence: Evidence, gpu: Track, clock: float, peer_clock: float) -> Finding | None:
    throttled = (_throttled_share(evidence, gpu, THERMAL | POWER_CAP | POWER_BRAKE) or 0) >= THROTTLED_SHARE
    if throttled or not clock < CLOCK_DROP * peer_clock:
        return None
    return finding(
        "slow-gpu",
        f"One GPU is slow: {gpu.name}",
        f"Under load it ran at {number(clock)} MHz, against {number(peer_clock)} MHz on the host's other busy GPUs.",
        "A model that spans GPUs waits for the slowest: see nvidia-smi -q -d CLOCK,PERFORMANCE.",
        rank=(0.83, 0.85),
        strength=1 - clock / peer_clock,
    )


def slow_gpu(evidence: Evidence) -> Finding | None:
    timeline = evidence.timeline
    busy = [gpu for gpu in timeline.gpus if median(timeline.during(gpu, "utilization")) >= BUSY_PERCENT]
    clocks = [(gpu, quantile(timeline.during(gpu, "clock_mhz"), 0.25)) for gpu in busy]
    findings = []
    for gpu, clock in clocks:
        peer_clocks = [each for other, each in clocks if other is not gpu and other.source == gpu.source]
        findings.append(_slower_than_peers(evidence, gpu, clock, median(np.array(peer_clocks))))
    return strongest(findings)


def _new_xids(gpu: Track) -> list[int]:
    """The Xid field keeps its last value for ever, so only a change counts."""
    xids = gpu.values("xid")
    xids = without_nan(np.append(np.nan_to_num(xids[:1]), xids))
    changed = (np.diff(xids) != 0) & (xids[1:] > 0)
    return list(dict.fromkeys(map(int, xids[1:][changed])))


def gpu_errors(evidence: Evidence) -> Finding | None:
    timeline = evidence.timeline
    serious = []
    minor = []
    for gpu in timeline.gpus:
        for code in _new_xids(gpu):
            meaning = f" ({XIDS[code]})" if code in XIDS else ""
            serious.append(f"{gpu.name} reported Xid {code}{meaning}.")
        if uncorrected := timeline.increase([gpu], "ecc_uncorrected"):
            serious.append(f"{gpu.name} had {uncorrected:,.0f} uncorrected ECC errors.")
        if (np.diff(without_nan(gpu.values("remap_failed"))) > 0).any():
            serious.append(f"{gpu.name} could not remap a memory row.")
        if corrected := timeline.increase([gpu], "ecc_corrected"):
            minor.append(f"{gpu.name} had {corrected:,.0f} corrected ECC errors.")
    if not serious and not minor:
        return None
    return finding(
        "gpu-errors",
        "A GPU reported errors during the run",
        " ".join([*serious, *minor][:4]),
        "Read that host's kernel log for NVRM lines, and repeat the run on another GPU before you trust it.",
        rank=(0.5, 0.97),
        strength=1 if serious else 0,
    )


RULES = (thermal_throttling, power_throttling, slow_gpu, gpu_errors)
