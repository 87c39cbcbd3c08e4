"""A private OpenSSH server on loopback, which reads and writes nothing in ~/.ssh or /etc/ssh."""

import getpass
import os
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lanewright.servers.processes.ports import free_port
from tests.support.workbench import is_listening, wait_until, write_script

ALIAS = "gpu-box"


@dataclass(frozen=True)
class SshServer:
    alias: str
    port: int
    pid: int
    config: Path  # the client's, for `ssh -F`
    bin: Path  # holds an `ssh` that reads that file
    log: Path


@contextmanager
def running_sshd(folder):
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    assert sshd, "these tests need OpenSSH's server: apt-get install openssh-server"
    if os.getuid() == 0:  # as root it insists on this folder, which only the system's service makes
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    for key in ("host_key", "client_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    port, log = free_port(), folder / "sshd.log"
    (folder / "home").mkdir()
    (folder / "sshd_config").write_text(_server_config(folder, port))
    (folder / "ssh_config").write_text(_client_config(folder, port))
    (folder / "known_hosts").write_text(f"{ALIAS} {(folder / 'host_key.pub').read_text()}")
    client = shutil.which("ssh", path=os.defpath)
    write_script(folder / "bin" / "ssh", f'exec "{client}" -F "{folder / "ssh_config"}" "$@"')

    with subprocess.Popen([sshd, "-D", "-f", folder / "sshd_config", "-E", log], stdin=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: server.poll() is not None or is_listening(port))
            assert server.poll() is None, log.read_text()
            yield SshServer(ALIAS, port, server.pid, folder / "ssh_config", folder / "bin", log)
        finally:
            server.terminate()


def _server_config(folder, port):
    # StrictModes would refuse keys under /tmp. With a HOME of its own, the shell reads none of the user's files.
    return f"""
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/client_key.pub
AuthenticationMethods publickey
PidFile none
StrictModes no
PermitUserRC no
SetEnv HOME={folder}/home
"""


def _client_config(folder, port):
    return f"""
Host {ALIAS}
    HostName 127.0.0.1
    Port {port}
    HostKeyAlias {ALIAS}
    User {getpass.getuser()}
Host *
    IdentityFile {folder}/client_key
    IdentitiesOnly yes
    IdentityAgent none
    UserKnownHostsFile {folder}/known_hosts
    GlobalKnownHostsFile none
    StrictHostKeyChecking yes
    BatchMode yes
    # The default exchange takes a noticeable part of a second for each connection.
    KexAlgorithms curve25519-sha256
"""
