"""Where Azure OpenAI differs: the model is a deployment in the path, and the key has a header of its own."""

import re
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from prony_common.plan import Endpoint

DEPLOYMENT = re.compile(r"/openai/deployments/([^/]+)")
HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com", ".openai.azure.us")
KEY_HEADER = "api-key"


def _is_azure(url: str) -> bool:
    parts = urlsplit(url)
    return bool(DEPLOYMENT.search(parts.path)) or (parts.hostname or "").endswith(HOSTS)


def adapted_to_azure(endpoint: Endpoint) -> Endpoint:
    """Any other endpoint is returned as it is."""
    if not any(map(_is_azure, endpoint.urls)):
        return endpoint
    if not endpoint.models and (deployment := DEPLOYMENT.search(endpoint.urls[0])):
        endpoint = replace(endpoint, models=[unquote(deployment[1])])
    key = next((secret for secret in endpoint.secrets if secret.place == "api-key"), None)
    has_header = any(secret.place == "header" and secret.name.lower() == KEY_HEADER for secret in endpoint.secrets)
    if key and not has_header:
        # It names the key's own variable, so the workers need nothing more and the plan still holds no value.
        endpoint = replace(endpoint, secrets=[*endpoint.secrets, replace(key, place="header", name=KEY_HEADER)])
    return endpoint
