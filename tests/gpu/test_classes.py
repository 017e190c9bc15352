"""With a real GPU, nvcc and ncu: make test-gpu. Without them it fails, and does not skip."""

import json
import subprocess
from pathlib import Path

import pytest

from support.processes import prony

CLASSES = {"stream_copy": "memory-bound", "dense_arithmetic": "compute-bound", "pointer_chase": "latency-bound"}


@pytest.mark.parametrize(("program", "bound"), CLASSES.items())
def test_a_programs_class(program, bound, tmp_path):
    source = Path(__file__).with_name(f"{program}.cu")
    subprocess.run(["nvcc", "-O3", "-arch=native", source, "-o", tmp_path / program], check=True)
    done = prony(f"ncu run -o json --artifact-dir out -- sh -c ./{program}", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    profile = json.loads(done.stdout)
    assert (profile["boundType"], profile["launches"], program in profile["kernels"][0]["name"]) == (bound, 1, True)
    assert json.loads(prony("ncu import -o json out/profile.ncu-rep", cwd=tmp_path).stdout) == profile
