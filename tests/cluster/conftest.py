import pytest

from support.cluster import (
    CHART,
    CONTEXT,
    HOME,
    IMAGE,
    OTHER_TEAM,
    PRIVILEGED,
    RUNNER_IMAGE,
    SERVING,
    TEAM,
    User,
    apply,
    await_established,
    helm,
    kubeconfig,
    kubectl,
    namespace,
    server,
)

NAMESPACES = (HOME, TEAM, OTHER_TEAM, SERVING)


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(400))


@pytest.fixture(scope="session", autouse=True)
def cluster():
    if not CONTEXT:
        pytest.exit("Name the cluster: make test-cluster CONTEXT=NAME IMAGE=IMAGE", 2)
    kubectl(f"apply --server-side --force-conflicts -f {CHART / 'crds'}")
    await_established(f"-f {CHART / 'crds'}")
    apply(*map(namespace, NAMESPACES))
    yield
    kubectl(f"delete namespace --wait=false {' '.join(NAMESPACES)}")


@pytest.fixture(scope="session")
def platform(cluster):
    """The chart with its defaults, but for a watchdog that is quicker, and the mock server."""
    if not IMAGE:
        pytest.skip("no image was named, so no pod can run")
    repository, _, tag = IMAGE.rpartition(":")
    server("mock", ["prony", "mock-server", "--host", "0.0.0.0"])
    values = f"image.repository={repository},image.tag={tag},watchdog.pendingThresholdSeconds=3"
    values += f",profiler.runnerImage={RUNNER_IMAGE},profiler.sysAdminNamespaces={{{PRIVILEGED}}}"
    helm(
        f"install prony {CHART} -n {HOME} --wait --skip-crds --set {values},watchdog.pendingCriticalThresholdSeconds=20"
    )
    kubectl(f"wait -n {SERVING} pod/mock --for condition=Ready --timeout 60s")
    kubectl(f"create serviceaccount tenant -n {TEAM}")
    kubectl(f"create rolebinding prony -n {TEAM} --clusterrole prony-user --serviceaccount {TEAM}:tenant")
    yield
    helm(f"uninstall prony -n {HOME}")


@pytest.fixture
def admin(platform, tmp_path):
    yield User(tmp_path, ["--context", CONTEXT])
    kubectl(f"delete benchmarkjobs,benchmarksweeps --all -n {TEAM}")


@pytest.fixture
def tenant(admin, tmp_path):
    """Has the chart's role in one namespace, and no other right."""
    token = kubectl(f"create token tenant -n {TEAM}").stdout.strip()
    return User(tmp_path, ["--kubeconfig", str(kubeconfig(tmp_path / "kubeconfig", {"token": token}))])
