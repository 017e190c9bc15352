#!/bin/sh
# Makes nats-server available in DIR/bin, unless it is on PATH already.
set -eu
command -v nats-server >/dev/null && exit 0
mkdir -p "$1/bin"
cd "$1"

from_debian() {
    [ -x /usr/sbin/nats-server ] && ln -sf /usr/sbin/nats-server bin/ && return
    command -v apt-get >/dev/null || return 1
    [ "$(id -u)" != 0 ] || apt-get update -qq
    apt-get download -qq nats-server && dpkg -x nats-server_*.deb debian && ln -sf ../debian/usr/sbin/nats-server bin/
}

from_conda_forge() {
    conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
    "$conda" create -q -y -p "$PWD/conda" --override-channels -c conda-forge nats-server &&
        ln -sf ../conda/bin/nats-server bin/
}

from_homebrew() {
    command -v brew >/dev/null && brew install nats-server
}

from_debian || from_conda_forge || from_homebrew || {
    echo "Cannot install nats-server with apt-get, conda or brew. Put version 2.9 or later on PATH." >&2
    exit 1
}
