"""A small model of a server, and stored runs to draw beside its curves."""

from prony_prediction.design import MODEL_FILE
from prony_prediction.server_model import Check, Costs, Limit, ServerModel, Span, save_model
from support.stored import store_run

# A step takes 10 ms however many it serves, so four slots complete 20 replies of 20 tokens a second.
MODEL = ServerModel(
    name="m",
    costs=Costs(step_ms=10),
    max_batch=Limit(4, "server"),
    span=Span((20, 200), (10, 40), 4, 1000, True, 20),
    checks=[Check("a", 0.3, {"inter_token_latency.p50": 0.02})],
)


def store_load(folder, phase, isl=50, osl=20, model="m", dataset=None, **summary):
    """Whatever it asked for, its requests had 50 tokens in and 20 out."""
    prompts = {"isl": {"mean": isl}, "osl": {"mean": osl}}
    config = {
        "models": {"items": [{"name": model}]},
        "phases": [{"type": "poisson" if "rate" in phase else "concurrency", **phase}],
        "datasets": [dataset or {"type": "synthetic", "prompts": prompts}],
    }
    return store_run(folder, count=12, concurrency=phase.get("concurrency", 1), input_config=config, **summary)


def store_sweep(folder, key, loads, model=None):
    for load in loads:
        store_load(folder / f"{key}_{load}", {key: load}, servers=[{"kind": "vllm", "batch_requests": 4}])
    (folder / "sweep_aggregate").mkdir(exist_ok=True)
    if model:
        save_model(model, folder / MODEL_FILE)
    return folder
