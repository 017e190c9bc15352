"""Whether a benchmark's pods would get their Secrets and their image, and reach DNS and the server."""

from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import quote, urlsplit

import msgspec

from prony_kube import names
from prony_kube.api import Api, ApiError, unless
from prony_kube.objects import dig, requirements, selects
from prony_support.preflight.benchmark import Intent, Result
from prony_triage.scene import listing

TRY_THE_PROBE = "Add --probe to test it from a short-lived pod."
AS_A_TABLE = {"Accept": "application/json;as=Table;g=meta.k8s.io;v=v1"}


async def _type_of_secret(api: Api, namespace: str, name: str) -> str | None:
    """A table's row holds no value, not even in an annotation."""
    try:
        async with api.open(
            "GET", names.SECRET.path(namespace, quote(name, safe="")), {"includeObject": "None"}, headers=AS_A_TABLE
        ) as reply:
            return str(msgspec.json.decode(await reply.read())["rows"][0]["cells"][1])
    except ApiError as error:
        if error.status != 404:
            raise
        return None


async def secrets(intent: Intent) -> Result:
    pulls = [each["name"] for each in dig(intent.worker, "spec.imagePullSecrets", [])]
    types = {
        name: await _type_of_secret(intent.api, intent.namespace, name)
        for name in dict.fromkeys(pulls + intent.secrets)
    }
    if absent := [name for name, kind in types.items() if not kind]:
        hints = [
            f"kubectl create secret {'docker-registry' if name in pulls else 'generic'} {name} -n {intent.namespace} …"
            for name in absent
        ]
        return Result("fail", f"{intent.namespace} has no Secret {listing(absent)}.", hints=hints)
    if wrong := [name for name in pulls if "docker" not in str(types[name])]:
        hint = "Make it again with kubectl create secret docker-registry."
        return Result(
            "fail", f"The pull Secret {wrong[0]} is of the type {types[wrong[0]]}, which holds no login.", hints=[hint]
        )
    return Result("pass", f"{listing(types)} found; no value was read.") if types else Result("skip", "None is named.")


def _unanswered(intent: Intent) -> Result:
    probed = intent.probed
    assert probed
    if obstacle := probed.obstacle:
        return Result("fail", f"The probe pod did not run. {obstacle.evidence}", hints=[obstacle.fix])
    return Result("fail", f"The probe pod did not run. {probed.error}")


async def image_pull(intent: Intent) -> Result:
    image = intent.worker["spec"]["containers"][0]["image"]
    if not intent.probed:
        return Result("skip", f"Not checked: whether the nodes can pull {image}.", hints=[TRY_THE_PROBE])
    return Result("pass", f"A node has {image}.") if intent.probed.answer else _unanswered(intent)


async def network_policies(intent: Intent) -> Result:
    own = [
        policy
        for policy in await intent.api.list(names.NETWORK_POLICY, intent.namespace)
        for selector in [dig(policy, "spec.podSelector", {})]
        for wanted in [requirements(selector.get("matchLabels"), dig(selector, "matchExpressions", []))]
        if selects(wanted, intent.worker) or selects(wanted, intent.controller)
    ]
    if not own:
        return Result("pass", "No policy selects the benchmark's pods.")
    details = [f"{each['metadata']['name']}: {listing(dig(each, 'spec.policyTypes', []))}" for each in own]
    hint = f"Allow DNS, the server, {names.BUS_PORT} among the pods, and {names.CONTROLLER_PORT} from the operator."
    return Result("warn", f"{len(own)} policy(s) restrict the benchmark's pods.", details, [hint])


async def _ready_behind(api: Api, namespace: str, selector: str) -> int | None:
    slices = await api.list(names.ENDPOINT_SLICE, namespace, labelSelector=selector)
    ready = (dig(each, "conditions.ready", True) for item in slices for each in dig(item, "endpoints", []))
    return sum(ready) if slices else None


async def dns_resolution(intent: Intent) -> Result:
    if intent.probed and (answer := intent.probed.answer):
        if answer.dns:
            return Result(
                "fail",
                f"In a pod, {answer.dns}.",
                hints=["Check the cluster's DNS, and that no policy blocks port 53."],
            )
        return Result("pass", "A pod resolves kubernetes.default.svc.")
    ready = await _ready_behind(intent.api, "kube-system", "k8s-app=kube-dns")
    if ready is None:
        return Result("skip", "Not checked: the cluster has no kube-dns Service.", hints=[TRY_THE_PROBE])
    if not ready:
        return Result("fail", "No pod behind kube-dns is ready.", hints=["prony kube debug -n kube-system"])
    return Result("pass", f"{ready} pod(s) behind kube-dns are ready.")


async def _service(intent: Intent, name: str, namespace: str, port: int) -> Result:
    if not (service := await intent.api.get(names.SERVICE.path(namespace, name))):
        hint = f"Write the URL as http://SERVICE.NAMESPACE.svc:PORT; see kubectl get services -n {namespace}."
        return Result("fail", f"There is no Service {name} in {namespace}.", hints=[hint])
    ports = [each["port"] for each in dig(service, "spec.ports", [])]
    is_plain = dig(service, "spec.clusterIP", "None") != "None"
    if is_plain and port not in ports:
        return Result(
            "fail", f"The Service {namespace}/{name} has no port {port}.", hints=[f"Use {listing(map(str, ports))}."]
        )
    if dig(service, "spec.type") == "ExternalName":
        return Result("skip", "Not checked: the Service points outside the cluster.", hints=[TRY_THE_PROBE])
    if not (ready := await _ready_behind(intent.api, namespace, f"kubernetes.io/service-name={name}")):
        return Result(
            "fail",
            f"No pod behind the Service {namespace}/{name} is ready.",
            hints=[f"prony kube debug -n {namespace}"],
        )
    return Result(
        "pass", f"The Service {namespace}/{name} has {ready} ready pod(s); no request was sent.", hints=[TRY_THE_PROBE]
    )


async def _is_namespace(api: Api, name: str) -> bool:
    """No name is the pods' own."""
    found = await unless(403, api.get(names.NAMESPACE.path(None, name))) if name else None
    return not name or bool(found)


async def endpoint_connectivity(intent: Intent) -> Result:
    if not intent.url:
        return Result("skip", "No --endpoint-url was given.")
    url = urlsplit(intent.url)
    answer = intent.probed and intent.probed.answer
    host = (url.hostname or "").rstrip(".")
    port = url.port or (443 if url.scheme == "https" else 80)
    if answer and 0 < answer.status < 500:
        return Result("pass", f"From a pod, {answer.detail} answers with status {answer.status}.")
    is_local = host == "localhost"
    with suppress(ValueError):
        is_local = ip_address(host).is_loopback
    (name, namespace, zone) = [*host.split("."), "", ""][:3]
    looked = None
    if is_local:
        looked = Result(
            "fail", f"In a pod, {host} is that pod itself.", hints=["Use http://SERVICE.NAMESPACE.svc:PORT."]
        )
    elif zone == "svc" or (not zone and ":" not in host and await _is_namespace(intent.api, namespace)):
        check = _service(intent, name, namespace or intent.namespace, port)
        looked = await (unless(403, check) if answer else check)
    if answer:
        said = answer.host or (
            f"{answer.detail} answers with status {answer.status}"
            if answer.status
            else f"{host}:{port} does not answer: {answer.detail}"
        )
        if looked and looked.status == "fail":
            return Result("fail", looked.message, [f"From a pod, {said}."], looked.hints)
        return Result("fail", f"From a pod, {said}.", hints=["Check the URL, the server and any NetworkPolicy."])
    return looked or Result("skip", f"Not checked: {host} is no Service of this cluster.", hints=[TRY_THE_PROBE])
