"""kubernetes-asyncio's credentials and connections, without its generated classes.

Importing its packages imports a class for every kind of object, which takes seconds and which Prony never uses.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec

for _name in ("kubernetes_asyncio", "kubernetes_asyncio.client", "kubernetes_asyncio.client.models"):
    if _name not in sys.modules and (_spec := find_spec(_name)):
        sys.modules[_name] = module_from_spec(_spec)  # the package, with its __init__ not run
# Its config package takes these two from there.
for _module, _class in (("configuration", "Configuration"), ("api_client", "ApiClient")):
    _found = getattr(import_module(f"kubernetes_asyncio.client.{_module}"), _class)
    setattr(sys.modules["kubernetes_asyncio.client"], _class, _found)

from kubernetes_asyncio.client.configuration import Configuration  # noqa: E402
from kubernetes_asyncio.client.rest import RESTClientObject  # noqa: E402
from kubernetes_asyncio.config import ConfigException, load_incluster_config, load_kube_config  # noqa: E402
from kubernetes_asyncio.config.kube_config import _cleanup_temp_files as remove_key_files  # noqa: E402

__all__ = [
    "ConfigException",
    "Configuration",
    "RESTClientObject",
    "load_incluster_config",
    "load_kube_config",
    "remove_key_files",
]
