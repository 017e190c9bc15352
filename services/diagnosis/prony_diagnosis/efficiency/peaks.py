"""What each GPU can do at most, and the names that it goes by."""

import re
from typing import NamedTuple

from prony_diagnosis.efficiency.fields import NoFigure, quoted
from prony_diagnosis.efficiency.quantization import Precision


class Gpu(NamedTuple):
    """TFLOPS are dense. A name must have all of `words`, and nothing else but `other_words`."""

    name: str
    words: str
    other_words: str
    memory_gb: int
    gb_per_second: int
    bf16: float
    fp8: float | None = None
    fp4: float | None = None
    int8: float | None = None

    def flops(self, precision: Precision) -> float:
        """Without FP8 or FP4 units, servers widen the weights to 16 bits."""
        peaks = {"bf16": self.bf16, "fp8": self.fp8, "fp4": self.fp4, "int8": self.int8 or self.fp8}
        if precision == "int8" and not peaks[precision]:
            raise NoFigure(f"Prony does not know the INT8 peak of the {self.name}.")
        return 1e12 * (peaks[precision] or self.bf16)


# Where a name fits several, the first is the one that people usually mean.
GPUS = (
    Gpu("T4", "T4", "", 16, 320, 65, int8=130),
    Gpu("A10", "A10", "", 24, 600, 125, int8=250),
    Gpu("A10G", "A10G", "", 24, 600, 70),
    Gpu("A40", "A40", "", 48, 696, 150, int8=299),
    Gpu("L4", "L4", "", 24, 300, 121, 242),
    Gpu("L40", "L40", "", 48, 864, 181, 362),
    Gpu("L40S", "L40S", "", 48, 864, 362, 733),
    Gpu("A100 SXM 80GB", "A100", "SXM", 80, 2039, 312, int8=624),
    Gpu("A100 SXM 40GB", "A100", "SXM", 40, 1555, 312, int8=624),
    Gpu("A100 PCIe 80GB", "A100", "PCIE", 80, 1935, 312, int8=624),
    Gpu("A100 PCIe 40GB", "A100", "PCIE", 40, 1555, 312, int8=624),
    Gpu("H100 SXM", "H100", "SXM HBM3 MEGA", 80, 3350, 989, 1979),
    Gpu("H100 PCIe", "H100", "PCIE HBM2E", 80, 2000, 756, 1513),
    Gpu("H100 NVL", "H100", "NVL", 94, 3900, 835, 1671),
    Gpu("H200", "H200", "SXM HBM3E", 141, 4800, 989, 1979),
    Gpu("H200 NVL", "H200 NVL", "PCIE", 141, 4800, 835, 1671),
    Gpu("H20", "H20", "SXM HBM3", 96, 4000, 148, 296),
    Gpu("H20-3e", "H20 3E", "SXM", 141, 4800, 148, 296),
    Gpu("B200", "B200", "SXM HBM3E 192GB", 180, 8000, 2250, 4500, 9000),
    Gpu("GB200", "GB200", "NVL72 192GB", 186, 8000, 2500, 5000, 10000),
    Gpu("B300", "B300", "SXM AC", 288, 8000, 2250, 4500, 14000),
    Gpu("RTX 4090", "4090", "RTX", 24, 1008, 165, 330, int8=661),
    Gpu("RTX 5090", "5090", "RTX", 32, 1792, 210, 419, 1676, 838),
    Gpu("RTX PRO 6000 Server", "PRO 6000", "RTX SERVER", 96, 1597, 468, 936, 1871),
    Gpu("RTX PRO 6000 Workstation", "PRO 6000", "RTX WORKSTATION", 96, 1792, 504, 1008, 2015),
    Gpu("MI300X", "MI300X", "", 192, 5300, 1307, 2615),
    Gpu("MI325X", "MI325X", "", 256, 6000, 1307, 2615),
    Gpu("MI355X", "MI355X", "", 288, 8000, 2500, 5000, 10100),
)
FILLERS = set("NVIDIA AMD INSTINCT TESLA GEFORCE GPU TENSOR CORE HGX DGX OAM BLACKWELL EDITION".split())  # noqa: SIM905
SPELLINGS = {
    r"SXM\d?": " SXM ",
    r"PCI[ _-]?E": " PCIE ",
    r"(?<![A-Z\d])(\d+) ?GI?B?\b": r" \1GB ",
    r"\b(RTX|PRO)(?=PRO|\d)": r"\1 ",
    r"\bPRO(?=\d)": "PRO ",
    r"(?<=00)NVL\b": " NVL",
    r"\bMI ?(325|355)X?\b": r"MI\1X",
    r"\bMI 300X": "MI300X",
}


def _words(name: str) -> set[str]:
    text = re.sub(r"[^A-Z0-9]+", " ", name[:200].upper())
    for pattern, spelling in SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    return set(text.split()) - FILLERS


def gpus_named(name: str) -> list[Gpu]:
    """Those that the name may mean, of which there is at least one."""
    words = _words(name)
    if "MIG" in words or re.search(r"\b\d+g\.\d+gb", name, re.IGNORECASE):
        raise NoFigure(f"{quoted(name)} is a MIG slice, which has only a part of a GPU's peaks.")
    fitting = [
        gpu
        for gpu in GPUS
        if set(gpu.words.split()) <= words <= {*gpu.words.split(), *gpu.other_words.split(), f"{gpu.memory_gb}GB"}
    ]
    if not fitting:
        known = ", ".join(gpu.name for gpu in GPUS)
        raise NoFigure(f"Prony does not know the peaks of the GPU {quoted(name)}. --gpu takes {known}.")
    return fitting
