ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM $BASE_IMAGE AS dependencies
RUN apt-get update \
    && apt-get install -y --no-install-recommends nats-server \
    && ln -s /usr/sbin/nats-server /usr/local/bin/ \
    && rm -rf /var/lib/apt/lists/*
RUN python3 -m venv /opt/prony
ENV PATH=/opt/prony/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
COPY requirements.lock /src/
RUN pip install --no-cache-dir -r /src/requirements.lock

# For Tilt: the source stays in the image, and a service starts again when it changes.
FROM dependencies AS development
COPY --chown=65532 . /src
RUN pip install --no-cache-dir --no-deps -e /src && chown 65532 /src
ENV PATH=/src/tilt/bin:$PATH
USER 65532:65532
ENTRYPOINT ["prony"]

# Only this stage has a compiler, for the worker's socket reader. Debian's own Python has its headers apart.
FROM dependencies AS wheel
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev $(test -e /usr/bin/python3 && echo libpython3-dev)
COPY . /src
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheels /src

FROM dependencies
COPY --from=wheel /wheels /wheels
RUN pip install --no-cache-dir --no-deps /wheels/*.whl
USER 65532:65532
ENTRYPOINT ["prony"]
