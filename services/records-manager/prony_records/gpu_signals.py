"""The GPUs in an exporter's readings."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from prony_analysis.timeline import Track
from prony_common.servers.kinds import Names
from prony_records.samples import Readings, accumulated
from prony_records.series import Floats
from prony_records.signals import COUNTER, Members, added_up, grouped, highest_of_each, label_of, signals_of, track_of

# Each make has a pattern for its metrics' prefix, and the names that follow it. DCGM 4.6 renamed many fields.
GPUS: dict[str, tuple[str, Names]] = {
    "nvidia": (
        "DCGM_FI_(DEV_)?|nv_",
        {
            "power_w": "POWER_USAGE BOARD_POWER_WATTS gpu_power_usage",
            "power_limit_w": "ENFORCED_POWER_LIMIT BOARD_POWER_LIMIT_ENFORCED_WATTS POWER_MGMT_LIMIT gpu_power_limit",
            "energy_j": "TOTAL_ENERGY_CONSUMPTION*1e-3 GPU_ENERGY_JOULES_TOTAL energy_consumption",
            "utilization": "GPU_UTIL GPU_UTIL_RATIO PROF_GR_ENGINE_ACTIVE*100 PROF_GR_ENGINE_UTIL_RATIO*100 "
            "gpu_utilization*100",
            "memory_utilization": "MEM_COPY_UTIL",
            "sm_utilization": "PROF_SM_ACTIVE*100 PROF_SM_UTIL_RATIO*100",
            "tensor_utilization": "PROF_PIPE_TENSOR_ACTIVE*100 PROF_TENSOR_UTIL_RATIO*100",
            "memory_used_gb": "FB_USED*0.001048576 FB_USED_BYTES*1e-9 gpu_memory_used_bytes*1e-9",
            "temperature_c": "GPU_TEMP GPU_TEMP_CELSIUS",
            "memory_temperature_c": "MEMORY_TEMP MEMORY_TEMP_CELSIUS",
            "clock_mhz": "SM_CLOCK SM_CLOCK_HERTZ*1e-6",
            "clock_reasons": "CLOCKS_EVENT_REASONS CLOCK_THROTTLE_REASONS",
            "power_violation_seconds": "POWER_VIOLATION*1e-9",
            "thermal_violation_seconds": "THERMAL_VIOLATION*1e-9",
            "xid": "XID_ERRORS XID_ERROR",
            "ecc_corrected": "ECC_SBE_VOL_TOTAL CORRECTABLE_REMAPPED_ROWS ROW_REMAP_CORRECTABLE_TOTAL",
            "ecc_uncorrected": "ECC_DBE_VOL_TOTAL UNCORRECTABLE_REMAPPED_ROWS ROW_REMAP_UNCORRECTABLE_TOTAL",
            "remap_failed": "ROW_REMAP_FAILURE ROW_REMAP_FAILED",
            "pcie_replay_count": "PCIE_REPLAY_COUNTER PCIE_REPLAY_TOTAL",
        },
    ),
    "amd": (
        "(amd_)?gpu_",
        {
            "power_w": "power_usage package_power average_package_power",
            "energy_j": "energy_consumed*1e-6",
            "utilization": "gfx_activity usage",
            "memory_utilization": "umc_activity",
            "memory_used_gb": "used_vram*0.001048576",
            "temperature_c": "junction_temperature edge_temperature",
            "clock_mhz": "clock/system",
            "ecc_corrected": "ecc_correct_total",
            "ecc_uncorrected": "ecc_uncorrect_total",
        },
    ),
}
BASE_UNIT_FIELDS = {"FB_USED_BYTES", "SM_CLOCK_HERTZ", "GPU_ENERGY_JOULES_TOTAL"}
INSTANCE_LABELS = ("gpu_i_id", "gpu_partition_id")
# DCGM reports a missing value as one of these in a 32-bit field, and as a huge number in a 64-bit field.
DCGM_BLANKS = (0x7FFFFFF0, 0x7FFFFFF1, 0x7FFFFFF2, 0x7FFFFFF3)
DCGM_LARGE_BLANK = 2**47


class Device(NamedTuple):
    track: Track
    number: int
    uuid: str
    model: str
    host: str
    is_divided: bool = False
    """By MIG. Its name is then still that of the whole GPU."""


def _combined(readings: Readings, signal: str, numbers: list[int]) -> Floats:
    """An exporter repeats a GPU's values for each pod that shares it, and most of them for each MIG instance."""
    series = [readings.series[number] for number in numbers]
    columns = np.array([readings.column(number) for number in numbers])
    columns[np.isin(columns, DCGM_BLANKS)] = np.nan
    if series[0].name.isupper():  # DCGM's own fields
        columns[columns >= DCGM_LARGE_BLANK] = np.nan
    if signal == "memory_used_gb":
        return added_up(highest_of_each(columns, [label_of(each, *INSTANCE_LABELS) for each in series]))
    merged = np.asarray(np.fmax.reduce(columns))
    if not COUNTER.fullmatch(signal):
        return merged
    # A GPU's counter has run since boot, so one that is missing from the first readings did not start from 0.
    first_known = np.isnan(merged).argmin()
    merged[:first_known] = merged[first_known]
    return accumulated(merged)


def _utilization_is_a_ratio(members: Members, values: Floats) -> bool:
    """GPU_UTIL_RATIO is a whole percentage in DCGM 4.6. It is a ratio from 4.7, which brought fields in base units."""
    if "GPU_UTIL" in members or "GPU_UTIL_RATIO" not in members or (values > 1).any():
        return False
    return bool((values % 1 > 0).any() or members.keys() & BASE_UNIT_FIELDS)


def _users(readings: Readings, members: Members) -> set[str]:
    return {label_of(readings.series[number], "pod") for numbers in members.values() for number in numbers} - {""}


def gpu_devices(readings: Readings, pods: Collection[str] = ()) -> Iterator[Device]:
    """An exporter that was found on a node counts only for the GPUs of these `pods`, if it says whose each is."""
    for platform, (prefix, names) in GPUS.items():
        groups = grouped(readings, prefix, "uuid", "gpu_uuid", "gpu_id", "gpu")
        groups.pop("", None)
        users = {key: _users(readings, members) for key, members in groups.items()} if readings.found else {}
        if any(users.values()):
            groups = {key: members for key, members in groups.items() if not users[key].isdisjoint(pods)}
        for position, (key, members) in enumerate(groups.items()):
            if signals := signals_of(readings, members, names, _combined):
                if "utilization" in signals and _utilization_is_a_ratio(members, signals["utilization"]):
                    signals["utilization"] *= 100
                first = readings.series[next(iter(members.values()))[0]]
                number = label_of(first, "gpu", "gpu_id")
                host = label_of(first, "hostname")
                index = int(number) if re.fullmatch(r"[0-9]{1,4}", number) else position
                track = track_of(f"GPU {index} on {host or readings.host}", platform, readings, signals)
                uuid = label_of(first, "uuid", "gpu_uuid") or f"{readings.url}#{key}"
                series = (readings.series[each] for numbers in members.values() for each in numbers)
                is_divided = any(label_of(each, "gpu_i_id") for each in series)
                yield Device(track, index, uuid, label_of(first, "modelname", "card_model"), host, is_divided)
