"""A resource is readable by many, so no secret may be in it: the pods take each from a Secret."""

import json
import re
from urllib.parse import parse_qsl

from prony_common.body_secrets import SECRET_FIELD, secrets_in
from prony_common.credentials import SECRET_HEADER, SECRET_QUERY
from prony_common.errors import UsageError
from prony_common.template_secrets import split_template
from prony_kube.names import Json
from prony_kube.resources import PodTemplate
from prony_plan.endpoint import split_url
from prony_plan.resource import KEY_VARIABLES, PROXY_VARIABLE, injected_variables
from prony_plan.row_secrets import secret_fields

EXPORT_LOGINS = {
    ("mlflow", "trackingUri"): "MLFLOW_TRACKING_PASSWORD",
    ("otel", "metricsUrl"): "OTEL_EXPORTER_OTLP_METRICS_HEADERS",
}


def _has_secret(url: str) -> bool:
    parts = split_url(url, "A URL")
    return parts.username is not None or any(re.search(SECRET_QUERY, f"?{key}=") for key, _ in parse_qsl(parts.query))


def _refuse_export_logins(benchmark: Json) -> None:
    for (section, key), variable in EXPORT_LOGINS.items():
        if re.search("[@?]", benchmark.get(section, {}).get(key) or ""):
            cause = f"The login or query in {section}.{key} would be stored in the resource."
            raise UsageError(cause, f"Put it in a Secret, and add --env-from-secrets {variable}=SECRET/KEY.")


def _refuse_secrets_in_rows(benchmark: Json) -> None:
    """A row may have its prompt under any name, so only a field's name shows a secret."""
    for row in benchmark.get("dataset", {}).get("records") or ():
        for name in secret_fields(row) if isinstance(row, dict) else ():
            if any(map(SECRET_FIELD.search, name.split("."))):
                cause = f"The field {name!r} of dataset.records would be stored in the resource."
                raise UsageError(cause, "On Kubernetes, send it in a header instead.")


def strip_secrets(benchmark: Json, template: PodTemplate) -> None:
    """Removes those that the pods will get from a Secret, and refuses the others."""
    supplied = {each.get("name") for each in template.env if "secretKeyRef" in (each.get("valueFrom") or {})}
    endpoint = benchmark.get("endpoint", {})

    def need(what: str, variables: list[str], content: str = "it") -> None:
        if supplied.isdisjoint(variables):
            fix = f"Put {content} in a Secret, and add --env-from-secrets {variables[0]}=SECRET/KEY."
            raise UsageError(f"{what} would be stored in the resource, for anyone in the namespace to read.", fix)

    if endpoint.pop("apiKey", None):
        need("The API key", list(KEY_VARIABLES))
    for name in [name for name in endpoint.get("headers", {}) if re.search(SECRET_HEADER, name)]:
        need(f"The header {name}", injected_variables("HEADERS"), "a JSON object of such headers")
        del endpoint["headers"][name]
    if any(_has_secret(url) for url in endpoint.get("urls", []) if "{{" not in url):
        need("A URL's password or key", injected_variables("ENDPOINT_URLS"), "a JSON list of the URLs")
        del endpoint["urls"]
    if "@" in endpoint.get("proxy", ""):
        need("The proxy's password", [PROXY_VARIABLE], "the proxy's whole URL")
        del endpoint["proxy"]
    _refuse_export_logins(benchmark)
    _refuse_secrets_in_rows(benchmark)
    others = [url for key in ("serverMetrics", "gpuTelemetry") for url in benchmark.get(key, {}).get("urls", [])]
    templates = endpoint.get("template", {}).get("body"), endpoint.get("extra", {}).get("payload_template")
    if any(split_template(each if isinstance(each, str) else json.dumps(each))[1] for each in templates):
        cause = "A secret in the payload template would be stored in the resource."
        raise UsageError(cause, "On Kubernetes, send it in a header instead.")
    hidden = list(secrets_in(endpoint.get("extra", {})))
    if hidden or any(_has_secret(url) for url in others if "{{" not in url and re.search("[@?]", url)):
        what = f"The extra input {hidden[0]}" if hidden else "A metrics URL's password or key"
        raise UsageError(f"{what} would be stored in the resource.", "On Kubernetes, send it in a header instead.")
