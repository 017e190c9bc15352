"""A host's checks: its GPUs as nvidia-smi or amd-smi see them, its kernel log, its links and its profiling settings."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing

from prony_monitoring.checks import Check
from prony_telemetry.node import hardware
from prony_telemetry.node.host import NOT_FOUND, Host
from prony_telemetry.node.kernel import KernelParser
from prony_telemetry.node.kmsg import KernelLog

Gpu = dict[str, str]
"""By the path of headings, such as Remapped Rows/Pending."""
RESET = "Drain the node and reset the GPU: nvidia-smi --gpu-reset. If it stays, call the vendor."
DIAG_LIMITS_S = {1: 300, 2: 900, 3: 3600, 4: 10800}


def _count(value: str) -> bool:
    return value.isdecimal() and int(value) > 0


# id: the title, the fields, what a bad value is, and the fix
OF_GPUS: dict[str, tuple[str, str, Callable[[str], bool], str]] = {
    "gpu_slowdown": (
        "No GPU is slowed by heat or a power brake",
        r"Clocks (Event|Throttle) Reasons/(.*/)?(HW .*|SW Thermal )?(?<!SW )Slowdown$",
        "Active".__eq__,
        "Check the cooling, the power supplies and their cables.",
    ),
    "gpu_ecc": (
        "No uncorrectable ECC error",
        r"ECC Errors/Volatile/(.*Uncorrectable.*|Double Bit/Total)",
        _count,
        RESET,
    ),
    "gpu_rows": (
        "No memory row waits to be remapped, or failed to",
        r"Remapped Rows/(Pending|Remapping Failure Occurred)",
        "Yes".__eq__,
        RESET,
    ),
    "gpu_recovery": (
        "No GPU needs recovery",
        r"GPU Recovery Action|GPU Reset Status/",
        lambda value: value not in ("None", "No"),
        RESET,
    ),
    "gpu_fabric": (
        "The GPUs have joined their NVLink fabric",
        r"Fabric/(State|Status|Health/Summary)",
        lambda value: value not in ("Completed", "Success", "Healthy"),
        "Check the fabric manager, or on NVL72 the NVLink switches.",
    ),
}


def gpus_in(text: str) -> dict[str, Gpu]:
    """From nvidia-smi -q, by PCI address."""
    gpus = dict[str, Gpu]()
    headings = list[tuple[int, str]]()
    for line in filter(str.strip, text.splitlines()):
        depth = len(line) - len(line.lstrip())
        (name, colon, value) = line.partition(" : ")
        headings = [each for each in headings if each[0] < depth]
        if not depth and re.fullmatch(r"GPU [0-9A-Fa-f:.]+", line.strip()):
            gpus[line.split()[1]] = {}
        elif depth and gpus and colon:
            next(reversed(gpus.values()))["/".join([*(each[1] for each in headings), name.strip()])] = value.strip()
        elif depth:
            headings.append((depth, name.strip()))
    return gpus


def _judged(key: str, title: str, faults: list[str], checked: str, fix: str) -> Check:
    """With nothing `checked`, the host has no such thing."""
    if faults:
        return Check(
            key, title, "fail", "; ".join(faults[:4]) + f"; and {len(faults) - 4} more" * (len(faults) > 4), fix
        )
    return Check(key, title, "pass" if checked else "not-applicable", checked or "This host has none.")


def _nvidia(host: Host, on_the_bus: int) -> Iterator[Check]:
    ran = host.run("nvidia-smi", "-q", limit_s=60)
    title = "The NVIDIA driver answers for every GPU"
    gpus = gpus_in(ran.output)
    fix = "Load or reinstall the driver, and read prony node xid. A lost GPU needs a reboot."
    faults = [ran.gist] * bool(ran.status or not gpus) or [f"It has {len(gpus)} of the bus's {on_the_bus}"] * (
        len(gpus) < on_the_bus
    )
    version = found[1] if (found := re.search(r"Driver Version *: (\S+)", ran.output)) else "unknown"
    models = ", ".join(sorted({gpu.get("Product Name", "GPU") for gpu in gpus.values()}))
    yield _judged("nvidia_driver", title, faults, f"{len(gpus)} × {models}, driver {version}", fix)
    for key, (title, fields, is_bad, fix) in OF_GPUS.items() if gpus else ():
        values = [
            (address, path, value)
            for address, gpu in gpus.items()
            for path, value in gpu.items()
            if re.match(fields, path)
            and value not in ("N/A", "Not Supported", "Unknown Error")
            and "deprecated" not in value
        ]
        by_gpu = {
            address: f"{address}: {path.rpartition('/')[2]} is {value}"
            for address, path, value in values
            if is_bad(value)
        }
        yield _judged(
            key, title, [*by_gpu.values()], f"{len({each[0] for each in values})} GPU(s) report so." * bool(values), fix
        )
    if gpus:
        links = re.findall(r"Link \d+: (.*)", host.run("nvidia-smi", "nvlink", "-s").output)
        down = sum("inactive" in each for each in links)
        faults = [f"{down} of {len(links)} links are inactive"] * (0 < down < len(links))  # all of them, with no bridge
        yield _judged(
            "nvlink", "The NVLinks are up", faults, f"{len(links)} links are up." * (down < len(links)), RESET
        )


def _amd(host: Host) -> Iterator[Check]:
    ran = host.run("amd-smi", "metric", "--ecc", "--json", limit_s=60)
    yield _judged(
        "amd_driver",
        "The AMD driver answers",
        [ran.gist] * bool(ran.status),
        "amd-smi answers.",
        "Load amdgpu, and install amd-smi.",
    )
    counts = [*map(int, re.findall(r'"total_uncorrectable(?:_count)?": *(\d+)', ran.output))]
    faults = [f"GPU {number} has {count}" for number, count in enumerate(counts) if count]
    yield _judged(
        "amd_ecc",
        OF_GPUS["gpu_ecc"][0],
        faults,
        f"{len(counts)} GPU(s) report so." * bool(counts),
        "Drain the node, and call the vendor.",
    )


def _kernel_log(host: Host) -> Check:
    title = "The kernel has logged no critical event"
    parser = KernelParser()
    try:
        with closing(KernelLog(host.kernel_log)) as log:
            found = [*filter(None, (parser.parse(record.line) for record in log.read()))]
    except OSError as error:
        return Check("kernel_log", title, "manual", f"{host.kernel_log}: {error.strerror}.", "Run it as root.")
    grave = {
        f"{each.kind} {each.code} on {each.device}: {each.meaning}": each.action
        for each in found
        if each.severity == "critical"
    }
    return _judged(
        "kernel_log", title, [*grave], f"It holds {len(found)} lesser event(s).", next(iter(grave.values()), "")
    )


def _links(host: Host) -> Iterator[Check]:
    errors = [*hardware.aer_errors(host)]
    lanes = [*hardware.lanes_lost(host)]
    reseat = "Reseat the card, its riser or its cable."
    faults = [
        f"{device}: {count} {severity}" for device, severity, count in errors if count and severity != "correctable"
    ]
    corrected = (
        f"{len({each[0] for each in errors})} device(s), with {sum(each[2] for each in errors)} corrected error(s)."
    )
    yield _judged("pcie_aer", "No uncorrected PCIe error", faults, corrected * bool(errors), reseat)
    faults = [f"{device} lacks {lost} lanes" for device, lost in lanes if lost]
    yield _judged(
        "pcie_width", "Each GPU has all its PCIe lanes", faults, f"{len(lanes)} GPU(s)." * bool(lanes), reseat
    )
    ports = {
        f"{port.parents[1].name}/{port.name}": host.read(port / "state")
        for port in hardware.rdma_ports(host)
        if "Disabled" not in host.read(port / "phys_state")
    }
    faults = [f"{name} is {state.partition(' ')[2]}" for name, state in ports.items() if "ACTIVE" not in state]
    yield _judged(
        "rdma_ports",
        "The InfiniBand and RoCE ports are active",
        faults,
        f"{len(ports)} port(s)." * bool(ports),
        "Check the cable, the switch and the subnet manager.",
    )
    imex = hardware.imex_state(host)
    faults = [f"its {part} is not ready" for part, ready in imex.items() if not ready]
    yield _judged("imex", "IMEX is ready", faults, "It is." * bool(imex), "Start nvidia-imex, and create channel 0.")


def active_test(host: Host, level: int) -> Check:
    ran = host.run("dcgmi", "diag", "-r", str(level), limit_s=DIAG_LIMITS_S[level])
    title = f"dcgmi diag passes at level {level}"
    if ran.status == NOT_FOUND:
        return Check("active_test", title, "fail", ran.gist, "Install DCGM, and start nv-hostengine.")
    failed = [
        " ".join(line.replace("|", " ").split()) for line in ran.output.splitlines() if re.search(r"\bFail\b", line)
    ]
    passed = len(re.findall(r"\bPass\b", ran.output))
    faults = failed or [ran.gist] * bool(ran.status or not passed)
    return _judged(
        "active_test",
        title,
        faults,
        f"{passed} test(s) passed.",
        "Stop other work on the GPUs and try again; then call the vendor.",
    )


def has_nvidia(host: Host) -> bool:
    return "nvidia" in map(host.gpu_vendor_of, host.pci_devices()) or bool(host.command("nvidia-smi"))


def check_host(host: Host) -> Iterator[Check]:
    vendors = [*map(host.gpu_vendor_of, host.pci_devices())]
    nvidia = has_nvidia(host)
    amd = "amd" in vendors or bool(host.command("amd-smi"))
    # A container sees the whole bus, and only its own GPUs.
    yield from _nvidia(host, vendors.count("nvidia") * (host.root / "run/systemd").exists()) if nvidia else ()
    yield from _amd(host) if amd else ()
    if not nvidia and not amd:
        yield Check("gpus", "The host's GPUs are healthy", "not-applicable", "It has no GPU, and no vendor's tool.")
    yield _kernel_log(host)
    yield from _links(host)
