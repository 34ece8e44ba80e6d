"""Runs a command as a new user would, and watches what it does beyond its job."""

import os
import subprocess


def run_watched(command, folder):
    """Run `command` in `folder` with an empty home and environment. Every socket is refused and recorded.

    Returns the finished process, the calls that asked for a socket, and the files left in the home and temp folders.
    """
    home, log = folder / "home", folder / "sockets.log"
    home.mkdir(exist_ok=True)
    strace = ["strace", "-f", "-qq", "-e", "trace=socket", "-e", "signal=none", "-e", "inject=socket:error=EACCES"]
    environment = {"PATH": os.defpath, "HOME": str(home), "TMPDIR": str(home)}
    process = subprocess.run(
        [*strace, "--seccomp-bpf", "-o", log, *command], cwd=folder, env=environment, capture_output=True, text=True
    )
    sockets = [line for line in log.read_text().splitlines() if "socket(" in line]
    ours = home / ".cache" / "hsganet"
    left = [path for path in home.rglob("*") if path != ours.parent and not path.is_relative_to(ours)]
    return process, sockets, left
