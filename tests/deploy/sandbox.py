"""Containers without a container engine: bubblewrap, with this machine's /usr as the base image."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tests.deploy.tools import lacking, program

IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
BASE = ["/usr", "/bin", "/sbin", "/lib", "/lib64", sys.base_prefix]
BASE += [f"/etc/{name}" for name in ("alternatives", "hosts", "ld.so.cache", "passwd", "ssl")]


def require_sandbox():
    trial = subprocess.run([program("bwrap"), "--ro-bind", "/", "/", "true"], capture_output=True)
    if trial.returncode:
        lacking(f"bubblewrap cannot make a sandbox here: {trial.stderr.decode().strip()}")


def shared_folder(path):
    """A folder that any user may write to, like an emptyDir."""
    path.mkdir(parents=True)
    path.chmod(0o777)
    return path


@dataclass
class Image:
    root: Path  # its files, less the base
    env: dict = field(default_factory=lambda: {"PATH": f"{sys.base_prefix}/bin:/usr/bin:/bin"})
    workdir: str = "/"
    user: str = "0:0"
    entrypoint: list = field(default_factory=list)
    borrowed: list = field(default_factory=list)  # more of this machine's paths, read-only
    volumes: dict = field(default_factory=dict)  # writable folders, by their path inside

    def command(self, arguments, *, env=(), user=None, read_only=True, volumes=(), files=()):
        """Run `arguments` as process 1. Only root can become `user`; others stay themselves."""
        flags = ["--bind", self.root, "/", "--dev", "/dev", "--proc", "/proc"]
        fixed = {path: path for path in BASE + self.borrowed} | dict(files)
        for kind, binds in (("--bind", self.volumes | dict(volumes)), ("--ro-bind-try", fixed)):
            for target, source in binds.items():
                # Folders that a bind makes on its way would be root's alone.
                flags += ["--dir", Path(target).parent, kind, source, target]
        flags += ["--remount-ro", "/"] if read_only else []
        flags += ["--unshare-pid", "--as-pid-1", "--die-with-parent", "--chdir", self.workdir]
        flags += ["--clearenv"]
        for name, value in (self.env | dict(env)).items():
            flags += ["--setenv", name, value]
        if IS_ROOT:
            uid, gid = (user or self.user).split(":")
            flags += ["setpriv", "--reuid", uid, "--regid", gid, "--clear-groups"]
            flags += ["--no-new-privs", "--pdeathsig", "keep"]
        return list(map(str, [program("bwrap"), *flags, *arguments]))


class Container:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def send_signal(self, number):
        with suppress(psutil.NoSuchProcess):
            for first in psutil.Process(self.process.pid).children():
                first.send_signal(number)

    def stop(self):
        self.send_signal(signal.SIGTERM)
        assert self.process.wait(30) == 0, self.log.read_text()


@contextmanager
def started(command, log):
    with log.open("w") as output:
        container = Container(subprocess.Popen(command, stdout=output, stderr=output), log)
    try:
        yield container
    finally:
        if container.process.poll() is None:
            container.send_signal(signal.SIGKILL)
            container.process.wait()
        print(log.read_text()[-4000:])
