"""The prefix reuse that a workload allows, against that of the prompts which it really builds."""

import json

import pytest

from prony._benchmark_flags import read_benchmark
from prony_plan.checking import check
from prony_plan.planner import Planner
from prony_workload.datasets.packed import Dataset
from prony_workload.reuse import possible_reuse
from prony_workload.script import Script

COUNT = 60


def common_length(one, other):
    return next((place for place, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]), len(one))


def reuse_and_truth(tmp_path, flags):
    line = f"-u 127.0.0.1:9 -m m --no-probe --request-count {COUNT} --random-seed 1 {flags}"
    planned = Planner(tmp_path).plan(check(read_benchmark("profile", line.split())[0]))
    workload, [phase] = planned.plan.workload, planned.plan.phases
    dataset = planned.input and Dataset.open(planned.input.path)
    script = Script(workload, dataset)
    prompts = []
    for number in range(COUNT):
        parts = [*filter(None, script.preamble(number)[:2]), *script.turn(phase, number, 0).content.texts]
        prompts.append(" ".join(parts).split())
    reused = sum(
        max((common_length(prompt, earlier) for earlier in prompts[:place]), default=0)
        for place, prompt in enumerate(prompts)
    )
    tokens = sum(map(len, prompts))
    return possible_reuse(workload, dataset, range(COUNT), tokens / COUNT), reused / tokens


@pytest.mark.parametrize(
    "flags",
    [
        "--isl 200",
        "--isl 200 --prefix-reuse 0.6",
        "--isl 100 --prefix-prompt-length 300 --num-prefix-prompts 10",
        "--isl 100 --shared-system-prompt-length 200 --user-context-prompt-length 50",
    ],
)
def test_synthetic_prompts(tmp_path, flags):
    reuse, truth = reuse_and_truth(tmp_path, flags)
    assert reuse == pytest.approx(truth, abs=0.03)


@pytest.mark.parametrize(
    "row",
    [
        lambda n: {"input_length": 1300, "hash_ids": [n % 4, 10 + n % 8, 100 + n]},
        lambda n: {"input_length": 1024, "hash_ids": [n, 999]},
        lambda n: {"text": f"{'abc'[n % 3]} " + "same words " * 600 + f"own{n} " * 500},
    ],
)
def test_files(tmp_path, row):
    (path := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row(n)) + "\n" for n in range(2 * COUNT)))
    reuse, truth = reuse_and_truth(tmp_path, f"--input-file {path}")
    assert reuse == pytest.approx(truth, abs=0.06)


def test_a_prompt_that_is_only_sent_again_is_not_shared_on_purpose(tmp_path):
    reuse, truth = reuse_and_truth(tmp_path, "--isl 200 --num-dataset-entries 6")
    assert (reuse, truth) == pytest.approx((0, 0.9), abs=0.01)
