"""What sysfs and procfs tell that node-exporter leaves out."""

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
    """Of each GPU, against what both it and its slot can do. Speed is no sign, since it drops when idle."""
    for device in filter(host.gpu_vendor_of, host.pci_devices()):
        widths = [_number(host.read(each / "max_link_width")) for each in (device, device.resolve().parent)]
        if (current := _number(host.read(device / "current_link_width"))) is not None and widths[0]:
            yield device.name, max(0, min(filter(None, widths)) - current)


def rdma_ports(host: Host) -> list[Path]:
    return sorted((host.root / "sys/class/infiniband").glob("*/ports/*"))


def rdma_events(host: Host) -> Iterator[tuple[str, str, str, int]]:
    for port in rdma_ports(host):
        for name in RDMA_COUNTERS:
            if (count := _number(host.read(port / "hw_counters" / name))) is not None:
                yield port.parents[1].name, port.name, name, count


def profiling_settings(host: Host) -> dict[str, tuple[bool, str]]:
    """Whether each allows profiling without root, and what it is. One that cannot be read is left out."""
    found = {"ncu_on_path": (there := host.on_its_path("ncu"), f"ncu is {'' if there else 'not '}on PATH")}
    for name, most in (("perf_event_paranoid", 1), ("kptr_restrict", 0)):
        if (value := _number(host.read(f"proc/sys/kernel/{name}"))) is not None:
            found[name] = value <= most, f"kernel.{name} is {value}"
    if setting := re.search(r"RmProfilingAdminOnly: (\d+)", host.read("proc/driver/nvidia/params")):
        found["gpu_counters_open"] = setting[1] == "0", setting[0]
    return found


def imex_state(host: Host) -> dict[str, bool]:
    """Empty where the host has no IMEX."""
    channels = host.root / "dev/nvidia-caps-imex-channels"
    found = (
        {"daemon": bool(re.search(r"(?<!NOT.)\bREADY", host.run("nvidia-imex-ctl", "-q", limit_s=5).output))}
        if host.command("nvidia-imex-ctl")
        else {}
    )
    return found | {"channel": any(channels.glob("channel*"))} if found or channels.exists() else {}
