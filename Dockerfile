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

FROM dependencies
COPY . /src
RUN pip install --no-cache-dir --no-deps /src
USER 65532:65532
ENTRYPOINT ["prony"]
