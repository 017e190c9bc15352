"""Fits to real GPU measurements, which are not in the repository."""

import os
from pathlib import Path

import numpy as np
import pytest

from prony._commands.import_ import import_files
from prony_prediction.fitting import fit
from prony_prediction.server_model import Limits
from prony_prediction.simulate import Load, max_throughput

PUBLIC = Path(os.environ.get("PRONY_SERVING_DATA", Path(__file__).parents[3] / "shared" / "serving-data"))


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="PRONY_SERVING_DATA does not name the public measurements")
def test_a_real_gpus_capacity_with_another_batch_limit(tmp_path):
    stages = [PUBLIC / f"measurements/h100-llama8b/seqs128/stage_{each}_lifecycle_metrics.json" for each in (1, 3, 5)]
    model = fit(import_files(stages, tmp_path), Limits(128, 8192, 400_000))
    load = Load(np.full(100, 204), np.full(100, 62))
    assert [max_throughput(model, load, Limits(each)) for each in (128, 192)] == pytest.approx([102, 113], rel=0.07)
