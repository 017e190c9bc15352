"""What each Xid means and what to do. The actions follow NVIDIA's catalogue; the severities are Prony's."""

import re
from typing import NamedTuple

from prony_common.events import NodeSeverity


class Advice(NamedTuple):
    meaning: str
    severity: NodeSeverity
    action: str


_RESTART = "Restart the application."
_DEBUG = "Restart the application, and debug it with compute-sanitizer."
_RESET = "Drain the node and reset the GPU."
_VENDOR = "Drain the node, reset the GPU, and call the vendor."
_XIDS = {
    8: Advice("A channel hung", "application", _RESTART),
    13: Advice("Graphics engine exception", "application", _DEBUG),
    31: Advice("GPU memory page fault", "application", _DEBUG),
    32: Advice("Bad push buffer", "application", _RESTART),
    43: Advice("A channel was stopped", "info", "None."),
    44: Advice("Context-switch fault", "info", "None."),
    45: Advice("Clean-up after another error", "info", "Follow the other Xid."),
    48: Advice("Double-bit ECC error", "critical", _RESET),
    54: Advice("Auxiliary power is missing", "critical", "Check the GPU's power cables."),
    62: Advice("A micro-controller halted", "critical", _RESET),
    63: Advice("A memory row was remapped", "warning", "None now; it takes effect at the next reset."),
    64: Advice("A row remap failed", "critical", _VENDOR),
    69: Advice("Graphics engine class error", "application", _RESTART),
    74: Advice("NVLink error", "critical", _VENDOR),
    79: Advice("The GPU fell off the bus", "critical", "Drain and reboot the node, and call the vendor."),
    92: Advice("Many single-bit ECC errors", "warning", "Watch the GPU's ECC counts."),
    94: Advice("Contained memory error", "warning", _RESTART),
    95: Advice("Uncontained memory error", "critical", _RESET),
    109: Advice("Context-switch timeout", "critical", _RESET),
    119: Advice("GSP timeout", "critical", f"{_RESET} Check the driver's version."),
    120: Advice("GSP error", "critical", f"{_RESET} Check the driver's version."),
    121: Advice("C2C error", "warning", "Report it to the vendor if it recurs."),
    136: Advice("Link training failed", "critical", _RESET),
    140: Advice("Unrecovered ECC error", "critical", _RESET),
    143: Advice("The GPU failed to initialise", "critical", _RESET),
    158: Advice("Fatal GPU timeout", "critical", _RESET),
}
_UNLISTED = Advice("An Xid that Prony does not know", "warning", "Look it up in NVIDIA's Xid catalogue.")


def advice_for(xid: int, text: str) -> Advice:
    if 144 <= xid <= 150:
        if re.search(r"(?<![\w-])Fatal", text):
            return Advice("Fatal NVLink error", "critical", _RESET)
        return Advice("NVLink error", "warning", "Watch the link.")
    if xid == 154:
        match = re.search(r" to 0x\w+ \(([^)]*)\)", text)
        recovery = match[1] if match else "see the line"
        if recovery == "None":
            return Advice("The GPU needs no recovery any more", "info", "None.")
        return Advice("The GPU needs recovery", "critical", f"Do what the driver asks: {recovery}.")
    return _XIDS.get(xid, _UNLISTED)
