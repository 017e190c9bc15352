"""Simulated GPUs, reported as dcgm-exporter reports real ones."""

from time import monotonic

from prony_mock.batcher import Batcher
from prony_mock.settings import Settings

IDLE_W = 70
BUSY_W = 520
LIMIT_W = 700
CLOCK_MHZ = 1980
CLOCK_REASONS = {"thermal": 0x20, "power": 0x04}
IDLE_CLOCK_REASON = 0x01
COUNTERS = ("TOTAL_ENERGY_CONSUMPTION", "POWER_VIOLATION", "THERMAL_VIOLATION", "ECC_DBE_VOL_TOTAL")


class Gpus:
    """Only the first GPU has the fault."""

    def __init__(self, settings: Settings, batcher: Batcher) -> None:
        self._settings = settings
        self._batcher = batcher
        self._started = monotonic()

    def _fields(self, number: int) -> dict[str, float]:
        settings = self._settings
        batcher = self._batcher
        busy = bool(batcher.running)
        is_first = number == 0
        faulty_s = max(0, batcher.busy_s - settings.fault_after) if is_first else 0
        fault = settings.gpu_fault if faulty_s else "none"
        slowed = busy and fault in ("thermal", "power", "clock")
        power = IDLE_W
        temperature = 35
        if busy:
            power = BUSY_W + len(batcher.running) % 7 + int(10 * batcher.busy_s) % 5  # it varies, as real power does
            temperature = 64
        if fault == "thermal":
            temperature = 89
        joules = IDLE_W * (monotonic() - self._started) + (BUSY_W - IDLE_W) * batcher.busy_s
        return {
            "SM_CLOCK": round(CLOCK_MHZ / settings.slowdown) if slowed else CLOCK_MHZ,
            "GPU_TEMP": temperature,
            "POWER_USAGE": power,
            "POWER_MGMT_LIMIT": BUSY_W + 10 if settings.gpu_fault == "power" and is_first else LIMIT_W,
            "TOTAL_ENERGY_CONSUMPTION": round(1000 * joules),
            "GPU_UTIL": 98 if busy else 0,
            "FB_USED": 72_000,
            "CLOCKS_EVENT_REASONS": CLOCK_REASONS.get(fault, 0) if busy else IDLE_CLOCK_REASON,
            "POWER_VIOLATION": round(1e9 * faulty_s) if fault == "power" else 0,
            "THERMAL_VIOLATION": round(1e9 * faulty_s) if fault == "thermal" else 0,
            "XID_ERRORS": settings.xid if fault == "xid" else 0,
            "ECC_DBE_VOL_TOTAL": 1 + int(faulty_s) if fault == "ecc" else 0,
        }

    def metrics(self) -> str:
        readings = [self._fields(number) for number in range(self._settings.gpus)]
        lines = []
        for field in readings[0]:
            lines.append(f"# TYPE DCGM_FI_DEV_{field} {'counter' if field in COUNTERS else 'gauge'}")
            for number, fields in enumerate(readings):
                uuid = f"GPU-00000000-0000-0000-0000-{number:012x}"
                labels = f'gpu="{number}",UUID="{uuid}",device="nvidia{number}",modelName="Mock GPU",Hostname="mock"'
                lines.append(f"DCGM_FI_DEV_{field}{{{labels}}} {fields[field]}")
        return "\n".join([*lines, ""])
