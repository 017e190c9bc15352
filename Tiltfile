# The chart and the mock server, with live update: tilt up
# On the test cluster: scripts/testcluster run tilt up
allow_k8s_contexts('testcluster')

SOURCES = ['cli', 'libs', 'services']
OPTIONS = {
    'ignore': ['**/__pycache__'],
    'match_in_env_vars': True,  # the operator names the benchmarks' image in a variable
    'live_update': [fall_back_on(['pyproject.toml', 'requirements.lock'])]
    + [sync(folder, '/src/' + folder) for folder in SOURCES]
    + [run('touch /tmp/source-changed')],
}

if k8s_context() == 'testcluster':
    custom_build(
        'localhost/prony',
        'scripts/testcluster build $EXPECTED_REF . --target development',
        SOURCES + ['hatch_build.py', 'pyproject.toml', 'requirements.lock'],
        skips_local_docker=True,
        disable_push=True,
        **OPTIONS
    )
else:
    docker_build('localhost/prony', '.', target='development', **OPTIONS)

k8s_yaml(['tilt/namespace.yaml', 'tilt/mock-server.yaml'])
k8s_yaml(helm('deploy/helm/prony', name='prony', namespace='prony-system', values='tilt/values.yaml'))
k8s_resource('prony-operator', port_forwards=8081)
k8s_resource('mock-server', port_forwards=8000)
