"""What happens before the first request of the load: the probe, the lengths, the cache's reset and the hints."""

import gzip

import msgspec
import pytest

from prony._benchmark_flags import read_benchmark
from prony_common.credentials import Credentials
from prony_common.errors import PronyError
from prony_common.events import RunProgress
from prony_plan import controls
from prony_plan.checking import check
from prony_plan.client import Client
from prony_plan.first_look import shortened_if_first_look
from prony_plan.keywords import flags_from_keywords
from prony_plan.loader import benchmark_from_flags
from prony_plan.planner import Planner
from prony_scheduler.hints import refusal_hint, slow_hint
from prony_workload.requests import Requests
from support.scripted import DONE, TOKENS, answer_probe, delta, event, serving, streamed, whole

KEY = "key-0123456789"
NOT_FOUND = whole("404 Not Found", {"detail": "Not Found"})
VECTOR = whole("200 OK", {"data": [{"embedding": [1]}], "usage": {"prompt_tokens": 3}})


def refusal(message, status=400):
    return whole(f"{status} No", {"error": {"message": message}})


def limit_of(request):
    return request.body.get("max_completion_tokens") or request.body.get("max_tokens")


def checked(flags):
    return check(shortened_if_first_look(*read_benchmark("profile", flags.split())))


@pytest.fixture
def plan(tmp_path):
    """Plans a command against a server. It gives the result, or the error's text, and the requests that were made."""

    def planned(flags="", answer=answer_probe, models=("scripted",), path="", **stated):
        asked = []

        def record(request):
            asked.append(request)
            return answer(request)

        listed = whole("200 OK", {"data": [{"id": name, **stated} for name in models]})
        with serving(record, probe=record, models=listed) as server:
            try:
                return Planner(tmp_path).plan(checked(f"--url {server.url}{path} {flags}").runs[-1]), asked
            except PronyError as error:
                return str(error), asked

    return planned


def notes(planned):
    return " ".join(planned.plan.notes)


@pytest.mark.parametrize("flags", ["", f"--model scripted --api-key {KEY}"])
def test_a_command_that_only_names_the_server_is_kept_short(plan, flags):
    planned, asked = plan(flags)
    [phase] = planned.plan.phases
    assert (planned.plan.workload.osl.mean, phase.requests, len(asked)) == (64, 10, 1)
    assert phase.duration + phase.grace < 50
    assert "first look" in notes(planned)


@pytest.mark.parametrize("flags", ["--concurrency 1", "--isl 9", "-o json", "--artifact-dir out", "--no-probe"])
def test_any_other_command_sends_no_limit(plan, flags):
    planned, _ = plan(flags)
    assert (planned.plan.workload.osl, planned.plan.phases[0].duration, planned.has_no_output_limit) == (
        None,
        None,
        True,
    )


def test_a_call_from_python_sends_no_limit():
    assert check(benchmark_from_flags("profile", flags_from_keywords("profile", {"url": "llm"}))).draft.osl is None


@pytest.mark.parametrize(
    ("row", "is_unlimited"),
    [
        ('{"text": "a"}', True),
        ('{"text": "a", "output_length": 5}', False),
        ('{"model": "m", "messages": [{"role": "user", "content": "a"}], "max_tokens": 5}', False),
    ],
)
def test_a_files_own_limit_counts(plan, tmp_path, row, is_unlimited):
    (tmp_path / "rows.jsonl").write_text(row)
    assert plan(f"--input-file {tmp_path}/rows.jsonl")[0].has_no_output_limit is is_unlimited


@pytest.mark.parametrize(
    ("flags", "seconds", "succeeded", "reply_ms", "said"),
    [
        ("--isl 9", 9, 0, None, None),
        ("--isl 9", 11, 0, None, "no output limit"),
        ("--isl 9", 30, 1, 30_000, "A reply takes 30 s"),
        ("--isl 9", 11, 1, 100, None),
        ("--osl 9000", 11, 0, None, None),
        ("", 11, 0, None, "slow server"),
    ],
)
def test_a_slow_run_says_why(flags, seconds, succeeded, reply_ms, said):
    run = checked(f"--url llm {flags}")
    now = RunProgress("", "", "", seconds, succeeded / 10, succeeded, 0, 0, 0, None, None, None, None, reply_ms)
    hint = slow_hint(now, run, is_unlimited=run.draft.osl is None)
    assert said in hint if said else hint is None


@pytest.mark.parametrize(
    ("message", "said"),
    [
        ("max_tokens: Field required", "Add --osl"),
        ("inputs must have less than 256 tokens. Given: 552", "550 tokens. Lower --isl to"),
        ("the request exceeds the available context size", "Lower --isl to"),
        ("out of memory", None),
    ],
)
def test_the_flag_behind_a_runs_errors_is_named(message, said):
    summary = {"error_summary": [{"error_details": {"message": message}}]}
    hint = refusal_hint(summary, checked("--url llm --concurrency 1"), is_unlimited=True)
    assert said in hint if said else hint is None


def serving_only(name, refused):
    return lambda request: answer_probe(request) if request.body["model"] == name else refused


WRONG_NAME = [
    refusal("The model does not exist.", 404),
    refusal("Invalid model name passed in"),
    refusal("No available workers for model", 503),
    streamed(event({"error": {"message": "Model not found", "code": 404}}), DONE),
]


@pytest.mark.parametrize("refused", WRONG_NAME)
def test_the_test_request_decides_whether_a_model_is_right(plan, refused):
    answer = serving_only("alias", refused)
    assert "accepts the model 'alias' but lists only scripted" in notes(plan("-m alias", answer)[0])
    for names in ("scripte", "alias,scripte"):
        said = plan(f"-m {names}", answer)[0]
        assert "does not serve the model 'scripte'" in said
        assert "Did you mean scripted?" in said


@pytest.mark.parametrize("refused", WRONG_NAME)
def test_a_router_that_lists_no_real_name(plan, refused):
    answer = serving_only("real", refused)
    assert plan("-m real", answer, ["unknown"])[0].plan.endpoint.models == ["real"]
    assert plan("", answer, ["unknown", "real"])[0].plan.endpoint.models == ["real"]
    assert "Pass --model with the name that the server behind it lists" in plan("", answer, ["unknown"])[0]
    assert "unknown" not in plan("-m wrong", answer, ["unknown"])[0]


def test_another_refusal_is_not_blamed_on_an_unlisted_model(plan):
    said = plan("-m alias", lambda _: refusal("temperature is not supported with this model"))[0]
    assert ("does not serve" in said, "--extra-inputs" in said) == (False, True)
    assert "may be temporary" in notes(plan("-m alias", lambda _: refusal("Overloaded", 529))[0])


def test_waiting_for_the_list_needs_the_name_in_it(plan):
    assert "does not serve" in plan("-m alias --wait-for-model-timeout 0.01 --wait-for-model-mode models")[0]


@pytest.mark.parametrize(
    "message",
    [
        "Could not finish the message because max_tokens or model output limit was reached.",
        "Invalid 'max_completion_tokens': integer below minimum value.",
    ],
)
def test_a_limit_that_is_too_low_is_raised(plan, message):
    def answer(request):
        return streamed(*TOKENS, delta("length"), DONE) if limit_of(request) >= 16 else refusal(message)

    planned, asked = plan("--osl 99", answer)
    assert ([*map(limit_of, asked)], planned.plan.endpoint.legacy_max_tokens) == ([1, 16], False)
    assert "the run continues" in notes(plan("--osl 99", lambda _: refusal(message))[0])


def fitting(limit, answer=answer_probe):
    def fit(request):
        tokens = str(request.body).count("hello") + (limit_of(request) or 0)
        return answer(request) if tokens <= limit else refusal("too long")

    return fit


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--endpoint-type embeddings", ["550 in the prompt", "Lower --isl."]),
        ("--isl 200 --osl 100", ["needs 300", "Lower --isl or --osl."]),
        ("--isl 200 --osl 9 --prefix-prompt-length 60", ["260 in the prompt"]),
        ("--isl 200 --extra-inputs max_tokens:100", ["Lower --isl or --extra-inputs."]),
    ],
)
def test_requests_that_cannot_fit_are_refused(plan, flags, words):
    answer = fitting(256, lambda request: VECTOR if "input" in request.body else answer_probe(request))
    said = plan(flags, answer, context_window=256)[0]
    assert all(word in said for word in ["at most 256 tokens", *words]), said


@pytest.mark.parametrize(
    ("flags", "answer", "requests", "is_noted"),
    [
        ("--isl 200 --osl 56", fitting(256), 1, False),
        ("--isl 300 --osl 9", answer_probe, 2, True),
        ("--isl 200 --isl-stddev 50", fitting(256), 1, True),
        ("--seq-dist 9,9:50;300,9:50", fitting(256), 1, True),
        ("--isl 9,300", fitting(256), 1, True),
    ],
)
def test_requests_that_may_fit_are_sent(plan, flags, answer, requests, is_noted):
    planned, asked = plan(flags, answer, max_model_len=256)
    assert (len(asked), "at most 256 tokens" in notes(planned)) == (requests, is_noted)


def test_rows_that_do_not_fit_are_counted(plan, tmp_path):
    rows = "\n".join(f'{{"input_length": {tokens}, "output_length": 50}}' for tokens in (9, 206, 207))
    (tmp_path / "rows.jsonl").write_text(rows)
    assert "1 of the file's 3 rows" in notes(plan(f"--input-file {tmp_path}/rows.jsonl", max_model_len=256)[0])


@pytest.mark.parametrize("tail", ["", "/chat/completions"])
def test_azure_gets_the_key_in_its_own_header(plan, tail):
    planned, [asked] = plan(f"--api-key {KEY}", path=f"/openai/deployments/mine{tail}?api-version=1")
    assert asked.path == "/openai/deployments/mine/chat/completions?api-version=1"
    assert (asked.headers["api-key"], asked.body["model"]) == (KEY, "mine")
    credentials = Credentials(planned.plan.endpoint.secrets, {"PRONY_API_KEY": KEY, "PRONY_URL_QUERY": ""})
    requests = Requests(planned.plan, credentials)
    assert requests.build(requests.begin(0, 0)).headers(requests.destinations[0])["api-key"] == KEY
    assert KEY.encode() not in msgspec.json.encode(planned.plan)


def test_only_azure_gets_that_header_and_a_given_one_is_kept(plan):
    assert "api-key" not in plan(f"--api-key {KEY}")[1][0].headers
    [asked] = plan(f"--api-key {KEY} -H Api-Key:own", path="/openai/deployments/mine")[1]
    assert asked.headers.get_all("api-key") == ["own"]


@pytest.mark.parametrize(
    ("status", "headers", "said"),
    [
        ("200 OK", ["Content-Encoding: gzip"], "compresses its replies with gzip"),
        ("200 OK", ["Content-Encoding: br"], "compresses its replies with br"),
        ("200 OK", [], "compresses its replies with gzip"),
        ("401 No", ["Content-Encoding: gzip"], "answered 401: the words"),
    ],
)
def test_compression_is_named(plan, status, headers, said):
    assert said in plan("", lambda _: whole(status, gzip.compress(b"the words"), *headers))[0]


def reset(routes, owner="", given=None, limit_s=10):
    """`routes` has each path's answers in turn; the last is repeated. It gives the paths asked for, and any error."""

    def answer(request):
        answers = routes.get(request.path, [NOT_FOUND])
        return answers.pop(0) if answers[1:] else answers[0]

    with serving(answer) as server:
        endpoint = checked(f"--url {server.url}").endpoint
        error = ""
        try:
            controls.reset_cache(Client(endpoint, endpoint.urls[0], {}), given, owner, limit_s)
        except PronyError as raised:
            error = str(raised)
    return [request.path for request in server.requests], error


VLLM, SGLANG = "/reset_prefix_cache", "/flush_cache"
HELD, CLEARED = (whole("200 OK", {"success": success}) for success in (False, True))


def test_a_reset_is_repeated_until_the_cache_is_clear():
    assert reset({VLLM: [HELD, CLEARED]}) == ([VLLM, VLLM], "")
    assert reset({VLLM: [whole("200 OK", b"")]}) == ([VLLM], "")
    assert "did not clear its cache" in reset({VLLM: [HELD]}, limit_s=0.3)[1]


def test_sglangs_route_is_found():
    flushed = whole("200 OK", b"Flushed.")
    assert reset({SGLANG: [whole("400 No", b"busy"), flushed]}, "sglang") == ([SGLANG, SGLANG], "")
    assert reset({SGLANG: [flushed]}) == ([VLLM, SGLANG], "")
    assert reset({SGLANG: [flushed]}, "sglang", given="/own")[0] == ["/own"]
    assert "VLLM_SERVER_DEV_MODE" in reset({})[1]
