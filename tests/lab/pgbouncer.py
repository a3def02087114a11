"""A real PgBouncer in transaction mode, in front of one database."""

import contextlib
import os
import shutil
from urllib.parse import urlsplit

from supervisor.private_broker.ports import LOOPBACK, Port
from supervisor.processes.child import Child
from tests.lab.postgres import as_ordinary_user
from tests.lab.waiting import until


@contextlib.contextmanager
def pgbouncer(folder, url, pool_size=2):
    """Gives the URL by which the database at `url` is reached through it. All clients share `pool_size` connections."""
    program = shutil.which("pgbouncer", path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin")
    if not program:
        raise RuntimeError("PgBouncer is not installed. Run scripts/test, or: apt install pgbouncer")
    folder.mkdir(parents=True, exist_ok=True)
    server, port = urlsplit(url), Port()
    (folder / "users").write_text(f'"{server.username}" "{server.password}"\n')
    (folder / "pgbouncer.ini").write_text(f"""
[databases]
* = host={server.hostname} port={server.port}
[pgbouncer]
listen_addr = {LOOPBACK}
listen_port = {port.number}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = {pool_size}
""")
    child = Child([*as_ordinary_user(folder), program, "pgbouncer.ini"], folder / "log", cwd=folder)
    try:
        until(port.answers, 30, lambda: f"PgBouncer to start: {(folder / 'log').read_text()}")
        yield url.replace(f":{server.port}/", f":{port.number}/")
    finally:
        child.kill()
        port.release()
