"""A real systemd, as PID 1 of private namespaces, that knows one unit."""

import contextlib
import os
import re
import secrets
import shlex
import subprocess
import sys
from pathlib import Path

import psutil

from supervisor.processes.child import Child
from tests.lab.waiting import until

PROGRAM = Path("/lib/systemd/systemd")
NAMESPACES = ["--mount", "--pid", "--cgroup", "--uts", "--ipc"]  # not the network: units reach the lab on loopback
TARGETS = ["default", "sysinit", "basic", "multi-user", "shutdown", "network", "network-online"]
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
PROJECT = Path(__file__).resolve().parents[2]

# Runs in the new namespaces, in the sandbox's folder. The host's files are read-only from here on.
ROOT = """
mount --bind / root
mount -o remount,bind,ro root
for folder in dev etc run tmp var; do mount -t tmpfs -o mode=755 tmpfs root/$folder; done
cp -a /etc/. root/etc
rm -rf root/etc/systemd root/etc/fstab
mkdir -p root/var/lib root/var/tmp root/dev/pts root/dev/shm root/run/units root/run/empty root/run/host-root
chmod 1777 root/tmp root/var/tmp root/dev/shm
ln -s /run root/var/run
for device in null zero full random urandom tty; do cp -a /dev/$device root/dev; done
ln -s /proc/self/fd root/dev/fd
mount -t devpts -o newinstance,ptmxmode=666 devpts root/dev/pts
ln -s pts/ptmx root/dev/ptmx
cp -r units/. root/run/units
mount -t proc proc root/proc
mount --bind -o ro root/proc/sys root/proc/sys
mount --bind -o ro /sys root/sys
mount -t cgroup2 cgroup2 root/sys/fs/cgroup
"""
BOOT = f"""
cd root
pivot_root . run/host-root
cd /
umount -l /run/host-root
mount --make-rshared /
export container=other SYSTEMD_UNIT_PATH=/run/units
export SYSTEMD_GENERATOR_PATH=/run/empty SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/run/empty
exec {PROGRAM} --system --unit=default.target --log-target=null --show-status=no
"""


class Systemd:
    """Entering boots systemd, but does not start the unit.

    This Python, its venv and the project are readable inside by any user, and `shared` is writable, all at the same
    paths as outside. A drop-in keeps them so under the unit's hardening, and sends its output to `log()`.
    """

    @staticmethod
    def unavailable():
        """Why it cannot run here, or None."""
        if sys.platform != "linux" or not PROGRAM.exists():
            return "systemd is not installed"
        if os.geteuid():
            return "running systemd in namespaces needs root"
        if not (cgroup := _own_cgroup()) or not os.access(cgroup, os.W_OK):
            return "there is no writable cgroup2 hierarchy"
        trial = subprocess.run(["unshare", *NAMESPACES, "--fork", "--mount-proc", "true"], capture_output=True)
        return f"namespaces are not allowed: {trial.stderr.decode().strip()}" if trial.returncode else None

    def __init__(self, folder, unit_name, unit_text):
        self.folder = Path(folder).resolve()
        self.unit_name = unit_name if "." in unit_name else f"{unit_name}.service"
        self.unit_text = unit_text
        self.shared = self.folder / "shared"
        self.shared.mkdir(parents=True, exist_ok=True)
        self.shared.chmod(0o777)
        self.pid = None
        self._readable = sorted({Path(sys.base_prefix), Path(sys.prefix), PROJECT})
        self._child = None

    def __enter__(self):
        for stale in _own_cgroup().glob("lab-systemd-*"):
            if not psutil.pid_exists(int(stale.name.split("-")[2])):
                _remove_cgroup(stale)
        self._write_units()
        (self.folder / "root").mkdir(exist_ok=True)
        # systemd adopts every process of the cgroup that it starts in, so it gets a fresh one.
        self._cgroup = _own_cgroup() / f"lab-systemd-{os.getpid()}-{secrets.token_hex(4)}"
        self._cgroup.mkdir()
        try:
            enter = ["sh", "-ec", 'echo $$ >"$0/cgroup.procs"; exec "$@"', self._cgroup]
            boot = ["unshare", *NAMESPACES, "--fork", "--kill-child", "sh", "-ec", ROOT + self._mounts() + BOOT]
            self._child = Child(enter + boot, self.folder / "boot.log", cwd=self.folder, env=ENVIRONMENT, umask=0o022)
            until(self._booted, 60, "systemd to boot")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._child:
            self._child.kill()
        until(lambda: _remove_cgroup(self._cgroup), 30, "the sandbox's processes to end")

    def run(self, *argv, check=True, timeout=120):
        """Run a command inside, as root, and return what it printed."""
        enter = ["nsenter", f"--target={self.pid}", *NAMESPACES, "--root", "--wd"]
        options = {"env": ENVIRONMENT, "stdin": subprocess.DEVNULL, "timeout": timeout}
        done = subprocess.run([*enter, *map(str, argv)], capture_output=True, text=True, **options)
        if check and done.returncode:
            raise RuntimeError(f"{argv} exited with {done.returncode}: {done.stderr}{done.stdout}\n{self.log()}")
        return done.stdout

    def systemctl(self, *args, **options):
        return self.run("systemctl", "--no-pager", *args, **options)

    def show(self, name):
        """One property of the unit, such as ActiveState, StatusText, NRestarts or MainPID (as seen inside)."""
        return self.systemctl("show", "--value", f"--property={name}", self.unit_name).strip()

    def put(self, path, text, mode=0o644):
        """Write a file inside, under /etc, /run, /tmp or /var."""
        self.run("mkdir", "-p", "-m", "755", Path(path).parent)
        file = Path(f"/proc/{self.pid}/root{path}")
        file.write_text(text)
        file.chmod(mode)

    def log(self):
        """All that the unit has printed."""
        log = self.shared / "unit.log"
        return log.read_text(errors="replace") if log.exists() else ""

    def _write_units(self):
        units = self.folder / "units"
        (units / f"{self.unit_name}.d").mkdir(parents=True, exist_ok=True)
        for target in TARGETS:
            (units / f"{target}.target").write_text("[Unit]\nDefaultDependencies=no\n")
        (units / self.unit_name).write_text(self.unit_text)
        lines = ["[Service]", f"StandardOutput=append:{self.shared}/unit.log", "StandardError=inherit"]
        lines += [f'BindPaths="{self.shared}"', *(f'BindReadOnlyPaths="{path}"' for path in self._readable)]
        if re.search(r"(?m)^ProtectHome=(yes|true|on|1)\b", self.unit_text):
            lines.append("ProtectHome=tmpfs")  # hides as much, but lets a Python in a home folder be mounted
        (units / f"{self.unit_name}.d/lab.conf").write_text("\n".join(lines) + "\n")

    def _mounts(self):
        """Commands that cover each closed folder on the way to our paths with an open one, then mount those paths."""
        modes = dict.fromkeys(self._readable, "ro") | {self.shared: "rw"}
        closed = {parent for path in modes for parent in path.parents if not parent.stat().st_mode & 0o001}
        commands = []
        for path in sorted(closed | modes.keys()):
            inside = shlex.quote(f"root{path}")
            source = f"--bind -o {modes[path]} {shlex.quote(str(path))}" if path in modes else "-t tmpfs -o mode=755 x"
            commands.append(f"mkdir -p {inside}\nmount {source} {inside}\n")
        return "".join(commands)

    def _booted(self):
        if self._child.status is not None:
            raise RuntimeError(f"systemd did not boot: {(self.folder / 'boot.log').read_text()}")
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self._child.pid).children():
                if child.name() == "systemd":
                    self.pid = child.pid
                    return self.systemctl("is-system-running", check=False).strip() in ("running", "degraded")
        return False


def _own_cgroup():
    mounts = [mount.mountpoint for mount in psutil.disk_partitions(all=True) if mount.fstype == "cgroup2"]
    own = re.search(r"(?m)^0::/(.*)", Path("/proc/self/cgroup").read_text())
    return Path(mounts[0], own[1]) if mounts and own else None


def _remove_cgroup(cgroup):
    """False while processes remain in it."""
    for folder, _, _ in os.walk(cgroup, topdown=False):
        with contextlib.suppress(OSError):
            Path(folder).rmdir()
    return not cgroup.exists()
