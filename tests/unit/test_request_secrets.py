"""Secrets that a file's row or a payload template puts into a request."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prony_common.credentials import Credentials
from prony_common.errors import UsageError
from prony_common.template_secrets import split_template, whole_template
from prony_kube.resources import PodTemplate
from prony_plan.checking import check
from prony_plan.loader import benchmark_from_document
from prony_plan.planner import Planner
from prony_plan.resource_secrets import strip_secrets
from prony_plan.settings.launch import Launch
from prony_workload.datasets.packed import Dataset
from prony_workload.requests import Requests
from support.inputs import assistant, lines, user

TEMPLATES = [
    r'{"prompt": {{ text|tojson }}, "api_key": "Qz1"}',
    r'{"auth": {"user": {"login": ["Qz\"2", "Qz\u00e9"]}}, "n": {{ max_tokens }}}',
    r'{"headers": [{"name": "X-Api-Key", "value": "Qz3"}, {"name": "Accept", "value": "kept"}]}',
    r'{"password": 91827364, "max_token": 512, "url": "https://ada:Qz4pass@host/x"}',
    r'{ {% if stream %}"secret": "Qz5"{% else %}"hf\u005ftoken": "Bearer Qz6{{ model }}"{% endif %} }',
    r"""{% set api_key = 'Qz7' %}{"a": {{ api_key|tojson }}}""",
    r'{"options": "{\"api_key\": \"Qz8\"}"}',
]


@pytest.mark.parametrize("source", TEMPLATES, ids=range(len(TEMPLATES)))
def test_a_template_loses_its_secrets_and_gets_them_back(source):
    public, secrets = split_template(source)
    assert "Qz" not in public and "91827364" not in public
    assert all(word in public for word in ("kept", "512", "tojson") if word in source)
    assert whole_template(public, secrets) == source


def test_a_template_without_secrets_stays():
    source = '{"token": "{{ text }}", "eos_token": "</s>", "max_tokens": {{ max_tokens or 9 }}, "r": {{ role or "u" }}}'
    assert split_template(source) == (source, {})


@given(st.lists(st.sampled_from([*'{}[]",:\\ 7', "{{", "}}", "{%", "%}", '"secret":', "9182736", "api_key='k'"])))
def test_any_template_comes_back(parts):
    assert whole_template(*split_template("".join(parts))) == "".join(parts)


def nested(depth):
    return {"a": nested(depth - 1)} if depth else {"api_key": "Qz-deep"}


@pytest.mark.parametrize(
    "fields",
    [
        {"hf_token": "Qz1", "auth": {"api_key": "Qz2"}, "secret": 'Qz"3'},
        {"metadata": {"list": [{"password": 91827364}, {"name": "Authorization", "value": "Bearer Qz4abcd"}]}},
        {"options": json.dumps({"api_key": "Qz5abcd"}), "callback": "https://ada:Qz6abcd@host/"},
        {"input": [{"content": "hi", "access_token": "Qz7"}]},
        nested(150),
    ],
    ids=range(5),
)
def test_a_rows_secrets_leave_its_payload_and_its_echo(fields):
    body = {"messages": [{"role": "user", "content": "my password: is a prompt"}], "max_tokens": 5} | fields
    secrets = Credentials([]).with_those_in(json.dumps(body).encode())
    stored = secrets.redact_json(json.dumps({"payload": body, "echo": json.dumps(json.dumps(fields))}).encode())
    assert b"Qz" not in stored and b"91827364" not in stored
    assert json.loads(stored)["payload"]["messages"] == body["messages"]


REMOTE = Launch(bus="nats://127.0.0.1:9", wait_for_workers=1)
BODY = {"model": "m", "messages": [user("a")]}
ROWS_WITH_SECRETS = [
    ({"text": "a", "extra": {"auth": {"api_key": "Qz1"}}}, "auth.api_key"),
    ({"input_length": 4, "extra": json.dumps({"password": 91827364})}, "password"),
    ({"payload": BODY | {"headers": {"Authorization": "Bearer Qz2"}}}, "headers.Authorization"),
    ({"turns": [{"text": "a", "extra": {"url": "https://ada:Qz3abcd@host/"}}]}, "url"),
    (BODY | {"tools": [{"type": "mcp", "authorization": "Qz4"}]}, "tools.0.authorization"),
    ({"custom_id": 1, "body": BODY | {"messages": [user("a") | {"hf_token": "Qz5"}]}}, "messages.0.hf_token"),
    ({"messages": [user("a") | {"hf_token": "Qz6"}], "input_length": 1}, "messages.0.hf_token"),
]


def first_request(folder, row, launch):
    (folder / "a.jsonl").write_text(lines(row))
    document = {"model": "m", "endpoint": {"probe": False}, "dataset": {"path": str(folder / "a.jsonl")}}
    planned = Planner(folder).plan(check(benchmark_from_document(document, launch)).runs[0])
    requests = Requests(planned.plan, Credentials([]), Dataset.open(planned.input.path))
    return requests.build(requests.begin(0, 0))


@pytest.mark.parametrize(("row", "name"), ROWS_WITH_SECRETS, ids=range(len(ROWS_WITH_SECRETS)))
def test_a_rows_secret_goes_only_to_this_machines_workers(tmp_path, row, name):
    request = first_request(tmp_path, row, Launch())
    assert request.has_own_fields and (b"Qz" in request.body or b"91827364" in request.body)
    with pytest.raises(UsageError) as raised:
        first_request(tmp_path, row, REMOTE)
    assert repr(name) in raised.value.cause and "--extra-inputs" in raised.value.fix
    assert "Qz" not in str(raised.value) and "91827364" not in str(raised.value)


def test_a_conversation_about_passwords_may_travel(tmp_path):
    call = {"type": "function", "function": {"name": "log_in", "arguments": '{"password": "made-up-1"}'}}
    schema = {"type": "object", "properties": {"password": {"type": "string", "examples": ["x"]}}}
    messages = [user("password=made-up-1"), assistant("") | {"tool_calls": [call]}, user("b")]
    row = BODY | {"messages": messages, "tools": [{"function": {"parameters": schema}}], "api_key": ""}
    assert json.loads(first_request(tmp_path, row, REMOTE).body)["messages"] == messages


@pytest.mark.parametrize("row", [{"text": "a"}, {"input_length": 9}, {"messages": [user("a")]}])
def test_a_plain_prompt_is_never_searched(tmp_path, row):
    assert not first_request(tmp_path, row, Launch()).has_own_fields


def test_a_resource_holds_no_row_with_a_secret():
    strip_secrets({"dataset": {"records": ["a", {"question": "Is password=made-up-1 safe?"}]}}, PodTemplate())
    with pytest.raises(UsageError, match=r"auth\.api_key"):
        strip_secrets({"dataset": {"records": [ROWS_WITH_SECRETS[0][0]]}}, PodTemplate())
