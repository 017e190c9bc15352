"""The flags that say what served a run, for `prony explain` and `prony report`."""

from argparse import Namespace

from prony._arguments import Parser, amount, positive
from prony_diagnosis.efficiency.hardware import Overrides


def add_efficiency_flags(parser: Parser) -> None:
    add = parser.add_argument_group("how well the GPU is used").add_argument
    add(
        "--model-config",
        metavar="FILE",
        help="The model's config.json, its folder, or its name on Hugging Face. Default: by the run's model.",
    )
    add("--gpu", metavar="NAME", help="Such as 'H100 SXM' or A10G. Default: from the run's GPU telemetry.")
    add("--gpus", metavar="N", type=amount, help="The GPUs of all replicas. Default: what the run shows, or 1.")
    add("--replicas", metavar="N", type=positive, help="Copies of the model. Default: what the run shows, or 1.")
    add("--gpu-hour-cost", metavar="PRICE", type=amount, help="One GPU's price per hour, to report the cost of tokens.")


def overrides_of(options: Namespace) -> Overrides:
    return Overrides(options.model_config, options.gpu, options.gpus, options.replicas, options.gpu_hour_cost)
