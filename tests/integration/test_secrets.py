import json
from urllib.parse import quote

import pytest

from support.processes import prony, summary_in
from support.scripted import good, serving, whole


def test_secret_extra_inputs_reach_the_server_and_no_result(tmp_path):
    def echo_every_second(request):
        body = json.dumps(request.body)
        said = f"{quote(body)[-190:]} {json.dumps(body)[-150:]} {str(request.body)[-130:]}"
        return whole("400 Bad Request", {"error": said}) if request.turn % 2 else good()

    extra = ["hf_token:Qz1", '{"auth":{"api_key":"Qz2"},"a":{"b":[{"password":91827364}],"c":5}}', 'secret:Qz"3']
    with serving(echo_every_second) as server:
        flags = f"--url {server.url} --request-count 4 --isl 4 --export-level raw --verbose --artifact-dir {tmp_path}"
        done = prony(f"profile {flags} --extra-inputs", *extra)
    for request in [*server.probes, *server.requests]:
        sent = [request.body[key] for key in ("hf_token", "auth", "a", "secret")]
        assert sent == ["Qz1", {"api_key": "Qz2"}, {"b": [{"password": 91827364}], "c": 5}, 'Qz"3']
    assert len((tmp_path / "profile_export_raw.jsonl").read_text().splitlines()) == len(server.requests) == 4
    assert summary_in(tmp_path)["input_config"]["endpoint"]["extra"] == {
        "hf_token": "<redacted>",
        "secret": "<redacted>",
        "auth": {"api_key": "<redacted>"},
        "a": {"b": [{"password": "<redacted>"}], "c": 5},
    }
    for text in [done.stdout, done.stderr, *(path.read_text() for path in tmp_path.rglob("*") if path.is_file())]:
        assert "Qz" not in text and "91827364" not in text


@pytest.mark.parametrize("source", ["row", "template"])
def test_secrets_in_a_file_reach_the_server_and_no_result(tmp_path, source):
    def echo_every_second(request):
        said = f"{quote(json.dumps(request.body))} {json.dumps(json.dumps(request.body))}"
        return whole("400 Bad Request", {"error": said}) if request.turn % 2 else good()

    hidden = {"auth": {"api_key": 'Qz"2'}, "a": [{"password": 91827364}], "hf_token": "Qz1"}
    file = tmp_path / "in.json"
    if source == "row":
        file.write_text(json.dumps({"messages": [{"role": "user", "content": "a"}], "model": "m"} | hidden))
        flags = f"--input-file {file} --custom-dataset-type raw_payload"
    else:
        file.write_text('{"prompt": {{ text|tojson }}, ' + json.dumps(hidden)[1:])
        flags = f"--isl 2 --endpoint-type template --extra-inputs payload_template:{file}"
    out = tmp_path / "out"
    with serving(echo_every_second) as server:
        flags += f" --url {server.url} --request-count 4 --export-level raw --verbose --artifact-dir {out}"
        done = prony(f"profile {flags}")
    assert len(server.requests) >= 4, done.stderr  # a template's probe is among them
    for request in server.requests:
        assert request.body.items() >= hidden.items()
    assert summary_in(out)["error_summary"]
    for data in [(done.stdout + done.stderr).encode(), *(p.read_bytes() for p in out.rglob("*") if p.is_file())]:
        assert b"Qz" not in data and b"91827364" not in data
