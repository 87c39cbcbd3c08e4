"""Namespaces and cgroups in which a kubelet can take itself for the owner of a machine. It needs root and cgroup v1.

Inside, the machine's files, kernel settings and devices' settings are read-only, its sockets are hidden, and no route
leads out. All of it ends with the first process inside, which ends when its pipe from the test closes. So nothing is
left even after `kill -9` of the test.
"""

import ctypes
import os
import secrets
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from tests.support.workbench import ROOT, wait_until

ADDRESS, HOSTNAME = "10.200.0.1", "node-a"
CGROUPS = Path("/sys/fs/cgroup")
CONTROLLERS = ("cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "blkio", "pids", "name=systemd")
UNSHARE = "unshare --mount --propagation=private --net --pid --uts --ipc --cgroup --fork --kill-child --mount-proc"
_CLONE_NEWNET = 0x40000000
# $1 is the one folder of the machine's that stays writable.
SET_UP = f"""
    hostname {HOSTNAME}
    ip link set lo up
    ip link add eth0 type veth peer name nowhere
    ip address add {ADDRESS}/24 dev eth0
    ip link set eth0 up
    ip link set nowhere up
    ip route add default dev eth0

    mount --bind "$1" "$1"
    umount --recursive /sys
    mount -t sysfs -o ro sysfs /sys
    mount -t tmpfs tmpfs {CGROUPS}
    for each in {" ".join(CONTROLLERS)}; do mount --mkdir -t cgroup -o $each cgroup {CGROUPS}/${{each#*=}}; done
    if mountpoint -q /var/lib/docker; then umount --lazy /var/lib/docker; fi
    for each in /run /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs $each; done
    mount --bind /dev/null /dev/kmsg
    mount --bind /proc/sys/net /proc/sys/net
    mount --rbind /proc/sys /proc/sys
    mount -o remount,bind,ro /proc/sys
    # A kubelet insists on these values, and on every core that is online. It is shown files; the kernel keeps its own.
    show() {{ echo $2 > /run/${{1##*/}}; mount --bind -o ro /run/${{1##*/}} $1; }}
    show /proc/sys/vm/overcommit_memory 1
    show /proc/sys/vm/panic_on_oom 0
    show /proc/sys/kernel/panic 10
    show /proc/sys/kernel/panic_on_oops 1
    show /sys/devices/system/cpu/online $(cat {CGROUPS}/cpuset/cpuset.cpus)
    mount -o remount,bind,ro /
    mount --make-rshared /

    echo ready
    cat && exit  # not alone, or it would replace this shell, which collects orphans
"""
JOIN = f'for each in {CGROUPS}/*/cgroup.procs; do echo $$ > $each; done; cd "$0"; TMPDIR=/run exec "$@"'


class Sandbox:
    """While it is open, this thread and the processes that it starts are on the sandbox's network."""

    def __init__(self, folder):
        assert os.geteuid() == 0, "a kubelet needs root"
        self.folder, name = folder, f"lanewright-test-{secrets.token_hex(4)}"
        own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
        assert own.keys() >= set(CONTROLLERS), f"this needs cgroup v1, with a hierarchy for each of {CONTROLLERS}"
        # Below this process's own, so that any limit on it holds for them too.
        self.cgroups = [CGROUPS / each.removeprefix("name=") / own[each].lstrip("/") / name for each in CONTROLLERS]

    def __enter__(self):
        command = [sys.executable, "-m", __name__, self.folder, *self.cgroups]
        with ExitStack() as stack:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._keeper = stack.enter_context(subprocess.Popen(command, cwd=ROOT, start_new_session=True, **pipes))
            assert self._keeper.stdout.readline() == b"ready\n", "the sandbox could not be made"
            self._first = psutil.Process(self._keeper.pid).children()[0].children()[0].pid
            stack.enter_context(_network_of(self._first))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()
        assert self._keeper.returncode == 0 and not any(group.exists() for group in self.cgroups)

    def inside(self, command):
        enter = f"nsenter --target {self._first} --mount --net --pid --uts --ipc --cgroup"
        return [*enter.split(), "sh", "-ec", JOIN, self.folder, *command]


@contextmanager
def _network_of(pid):
    def enter(namespace):
        assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0

    with Path("/proc/thread-self/ns/net").open() as outside, Path(f"/proc/{pid}/ns/net").open() as inside:
        enter(inside)
        try:
            yield
        finally:
            enter(outside)


def _keep(folder, cgroups):
    """Run the sandbox's first process, and remove the cgroups after it."""

    def join():
        for group in cgroups:
            (group / "cgroup.procs").write_text("0")

    with ExitStack() as stack:
        for group in cgroups:
            group.mkdir()
            stack.callback(_remove, group)
            if (group / "cpuset.cpus").exists():  # pods keep to the cores that the test was given
                (group / "cpuset.cpus").write_text(",".join(map(str, os.sched_getaffinity(0))))
                (group / "cpuset.mems").write_text((group.parent / "cpuset.mems").read_text())
            if (group / "cpu.shares").exists():  # or a whole cluster would weigh as one process on a busy machine
                (group / "cpu.shares").write_text("4096")
        subprocess.run([*UNSHARE.split(), "bash", "-ec", SET_UP, "sandbox", folder], preexec_fn=join, check=True)


def _remove(group):
    for each, _, _ in os.walk(group, topdown=False):
        wait_until(lambda: not Path(each, "tasks").read_text())  # noqa: B023
        Path(each).rmdir()


if __name__ == "__main__":
    _keep(sys.argv[1], [Path(each) for each in sys.argv[2:]])
