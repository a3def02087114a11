"""A private certificate authority, with one certificate for a server and one for a client."""

import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from supervisor.private_broker.ports import LOOPBACK, Port


class Certificates:
    """Give `config` to a `Broker`, which then also listens on `port`, with TLS, and demands a client certificate.

    The server's certificate names `localhost` only, so a client that dials 127.0.0.1 must refuse it.
    """

    def __init__(self, folder):
        self.folder = Path(folder).absolute()
        self.folder.mkdir(parents=True, exist_ok=True)
        # An empty configuration keeps the system's default extensions out.
        (self.folder / "openssl.cnf").write_text("[req]\ndistinguished_name = name\n[name]\n")
        self.ca, self._ca_key = self._issue("ca", "basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign")
        self.server_cert, self.server_key = self._issue(
            "server", "extendedKeyUsage=serverAuth", "subjectAltName=DNS:localhost"
        )
        self.client_cert, self.client_key = self._issue("client", "extendedKeyUsage=clientAuth")
        self._claim = Port()
        self.port = self._claim.number
        self.config = f"""
listeners.ssl.default = {LOOPBACK}:{self.port}
ssl_options.cacertfile = {self.ca}
ssl_options.certfile = {self.server_cert}
ssl_options.keyfile = {self.server_key}
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
"""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._claim.release()

    def url(self, broker_url, host="localhost"):
        """The same login, at the TLS listener."""
        parts = urlsplit(broker_url)
        return parts._replace(scheme="amqps", netloc=f"{parts.netloc.rpartition('@')[0]}@{host}:{self.port}").geturl()

    def _issue(self, name, *extensions):
        certificate, key = self.folder / f"{name}.pem", self.folder / f"{name}.key"
        argv = ["openssl", "req", "-x509", "-config", "openssl.cnf", "-days", "30", "-subj", f"/CN=lab {name}"]
        argv += ["-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate]
        extensions += ("subjectKeyIdentifier=hash",)
        if name != "ca":
            argv += ["-CA", self.ca, "-CAkey", self._ca_key]
            extensions += ("authorityKeyIdentifier=keyid",)
        for extension in extensions:
            argv += ["-addext", extension]
        done = subprocess.run(argv, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"openssl could not make the {name} certificate: {done.stderr}")
        return certificate, key
