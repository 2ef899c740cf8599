"""nginx on a free loopback port, with TLS and a certificate of its own, set up as the manual says."""

import contextlib
import re
import socket
import subprocess
from pathlib import Path

from tests.support.commands import until
from tests.support.programs import need

MANUAL = Path(__file__).parents[2] / "docs" / "dashboard.md"


@contextlib.contextmanager
def tls_proxy(upstream, folder, as_in_the_manual=True):
    """Yields its URL and its certificate. Without the manual's settings, nginx rewrites the Host."""
    nginx, key, certificate = need("nginx"), folder / "key.pem", folder / "certificate.pem"
    subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    made = [
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        "-keyout",
        key,
        "-out",
        certificate,
    ]
    subprocess.run([need("openssl"), "req", "-x509", *subject, *made], check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    location = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.S)[1]
    location = location.replace("http://127.0.0.1:8080", upstream)
    if not as_in_the_manual:
        location = f"location / {{ proxy_pass {upstream}; }}"
    scratch = "".join(
        f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    tls = f"listen 127.0.0.1:{port} ssl; ssl_certificate {certificate}; ssl_certificate_key {key};"
    (settings := folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}}\n"
        f"http {{ access_log off; {scratch} server {{ {tls}\n{location} }} }}"
    )

    def listening():
        assert process.poll() is None, "nginx has stopped"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([nginx, "-p", folder, "-e", "stderr", "-c", settings]) as process:
        try:
            until(listening)
            yield f"https://127.0.0.1:{port}", certificate
        finally:
            process.kill()
