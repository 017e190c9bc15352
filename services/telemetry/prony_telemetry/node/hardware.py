"""Hardware state from sysfs and procfs that node-exporter does not export."""

import re
from collections.abc import Iterator
from pathlib import Path

from prony_telemetry.node.host import Host

RDMA_COUNTERS = (
    *("np_cnp_sent", "np_ecn_marked_roce_packets", "rp_cnp_handled", "out_of_buffer", "out_of_sequence"),
    *("packet_seq_err", "local_ack_timeout_err", "rnr_nak_retry_err", "roce_adp_retrans"),
)


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"-?\d{1,20}", text) else None


def aer_errors(host: Host) -> Iterator[tuple[str, str, int]]:
    """Device, severity and count. Bridges are among them, since an error shows at either end of a link."""
    for device in host.pci_devices():
        for severity in ("correctable", "nonfatal", "fatal"):
            if total := re.search(r"^TOTAL_ERR_\w+ (\d+)", host.read(device / f"aer_dev_{severity}"), re.M):
                yield device.name, severity, int(total[1])


def lanes_lost(host: Host) -> Iterator[tuple[str, int]]:
    """For each GPU, against the width that both it and its slot support. Speed is ignored: it drops when idle."""
    for device in filter(host.gpu_vendor_of, host.pci_devices()):
        current = _number(host.read(device / "current_link_width"))
        device_width = _number(host.read(device / "max_link_width"))
        slot_width = _number(host.read(device.resolve().parent / "max_link_width"))
        if current is not None and device_width:
            yield device.name, max(0, min(device_width, slot_width or device_width) - current)


def rdma_ports(host: Host) -> list[Path]:
    return sorted((host.root / "sys/class/infiniband").glob("*/ports/*"))


def rdma_events(host: Host) -> Iterator[tuple[str, str, str, int]]:
    for port in rdma_ports(host):
        for name in RDMA_COUNTERS:
            count = _number(host.read(port / "hw_counters" / name))
            if count is not None:
                yield port.parents[1].name, port.name, name, count


def profiling_settings(host: Host) -> dict[str, tuple[bool, str]]:
    """For each setting that can be read: whether it allows profiling without root, and its value in words."""
    has_ncu = host.has_on_path("ncu")
    settings = {"ncu_on_path": (has_ncu, "ncu is on PATH" if has_ncu else "ncu is not on PATH")}
    for name, highest in (("perf_event_paranoid", 1), ("kptr_restrict", 0)):
        value = _number(host.read(f"proc/sys/kernel/{name}"))
        if value is not None:
            settings[name] = (value <= highest, f"kernel.{name} is {value}")
    if admin_only := re.search(r"RmProfilingAdminOnly: (\d+)", host.read("proc/driver/nvidia/params")):
        settings["gpu_counters_open"] = (admin_only[1] == "0", admin_only[0])
    return settings


def imex_state(host: Host) -> dict[str, bool]:
    """Whether each part is ready. Empty if the host has no IMEX."""
    state = {}
    if host.command("nvidia-imex-ctl"):
        output = host.run("nvidia-imex-ctl", "-q", limit_s=5).output
        state["daemon"] = bool(re.search(r"(?<!NOT.)\bREADY", output))
    channels = host.root / "dev/nvidia-caps-imex-channels"
    if state or channels.exists():
        state["channel"] = any(channels.glob("channel*"))
    return state
