"""Debian's nginx and tinyproxy, on loopback, before a scripted server."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest
import trustme

from support.processes import until
from support.scripted import serving

PROXY_LOGIN = "someone:a-proxy-password"
NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log {folder}/errors;
events {{ worker_connections 2048; }}
http {{
  log_format short '$server_protocol $connection $request_method $uri $ssl_client_verify';
  access_log {folder}/access short;
  client_max_body_size 0; client_body_buffer_size 16m;
  client_body_temp_path {folder}; proxy_temp_path {folder};
  fastcgi_temp_path {folder}; uwsgi_temp_path {folder}; scgi_temp_path {folder};
  ssl_certificate {folder}/server.pem; ssl_certificate_key {folder}/server.pem; ssl_client_certificate {folder}/ca.pem;
  server {{
    listen 127.0.0.1:{port} {listen};
    {settings}
    location / {{ proxy_pass {upstream}; proxy_http_version 1.1; proxy_buffering off; proxy_next_upstream off; }}
  }}
}}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@contextmanager
def daemon(name, port, *flags):
    program = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(f"{name} is not installed")
    with subprocess.Popen([program, *flags], stdout=subprocess.DEVNULL) as process:
        try:
            until(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None
            yield process
        finally:
            process.kill()


@pytest.fixture
def keys(tmp_path):
    """ca.pem, server.pem, client.pem with its key, and that again as client.crt and client.key."""
    folder = tmp_path / "keys"
    folder.mkdir()
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    client = authority.issue_cert("client.test")
    client.private_key_and_cert_chain_pem.write_to_path(folder / "client.pem")
    client.private_key_pem.write_to_path(folder / "client.key")
    client.cert_chain_pems[0].write_to_path(folder / "client.crt")
    return folder


@pytest.fixture
def nginx(keys):
    @contextmanager
    def start(listen, settings="", **script):
        port = free_port()
        with serving(**script) as server:
            text = NGINX.format(folder=keys, port=port, listen=listen, settings=settings, upstream=server.url)
            (keys / "nginx.conf").write_text(text)
            with daemon("nginx", port, "-c", keys / "nginx.conf", "-e", keys / "errors") as process:
                yield SimpleNamespace(
                    url=f"http{'s' * ('ssl' in listen)}://127.0.0.1:{port}",
                    server=server,
                    process=process,
                    log=lambda: [line.split() for line in (keys / "access").read_text().splitlines()],
                )

    return start


@pytest.fixture
def proxy(tmp_path):
    port = free_port()
    log = tmp_path / "proxy.log"
    settings = (
        f'Port {port}\nListen 127.0.0.1\nLogFile "{log}"\nLogLevel Connect\nBasicAuth {PROXY_LOGIN.replace(":", " ")}\n'
    )
    (tmp_path / "proxy.conf").write_text(settings)
    with daemon("tinyproxy", port, "-d", "-c", tmp_path / "proxy.conf"):
        address = f"127.0.0.1:{port}"
        yield SimpleNamespace(url=f"http://{PROXY_LOGIN}@{address}", address=address, log=log.read_text)
