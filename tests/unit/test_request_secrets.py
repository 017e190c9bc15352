"""Secrets that a file's row or a payload template puts into a request."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prony_common.credentials import Credentials
from prony_common.template_secrets import split_template, whole_template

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
