"""Run `lanewright` in a fork of a process that has its imports done, since they are half of a scripted canary's time.

The command still has a process, a session, an environment and pipes of its own, and leaves as Python does. Where a
fork could behave otherwise than a new interpreter, `run` declines, and the caller starts one.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

PRELOADED = ("lanewright.compare.canary", "lanewright.store.runs")
# Python, the C library or a preloaded module reads these once, as it starts.
READ_AT_START = ("PYTHON", "LANG=", "LC_", "TZ=", "LD_", "SSL_", "OPENBLAS_", "AIOHTTP_", "TYPER_", "TMPDIR=")
_LONGEST_ORDER = 1 << 20

_servers = {}
_busy = threading.Lock()


def run(words, folder, timeout):
    """Return the finished command, or None if it needs a new interpreter."""
    fixed = frozenset(name for name in os.environ.items() if f"{name[0]}={name[1]}".startswith(READ_AT_START))
    shadows_modules = any(folder.glob("*.py"))  # `python -m` looks in its folder first
    if sys.platform != "linux" or shadows_modules or "PYTHONPATH" in dict(fixed) or not _busy.acquire(blocking=False):
        return None
    try:
        if fixed not in _servers:
            _servers[fixed] = _start(dict(fixed))
        return _ask(_servers[fixed], words, folder, timeout)
    finally:
        _busy.release()


def _start(env):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    command = [sys.executable, "-P", __file__, str(theirs.fileno())]
    with theirs:
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "pass_fds": [theirs.fileno()]}
        server = subprocess.Popen(command, env=env, start_new_session=True, **streams)
    atexit.register(server.communicate)
    atexit.register(ours.close)  # which ends the server, as this process's death does
    return ours


def _ask(server, words, folder, timeout):
    os.umask(umask := os.umask(0o022))
    order = {"words": list(map(os.fspath, words)), "folder": str(folder), "env": dict(os.environ), "umask": umask}
    (out, out_end), (err, err_end) = os.pipe(), os.pipe()
    socket.send_fds(server, [json.dumps(order).encode()], [out_end, err_end])
    os.close(out_end)
    os.close(err_end)
    pid = int(server.recv(32))
    with ThreadPoolExecutor(2) as pool:
        texts = [pool.submit(_read, pipe) for pipe in (out, err)]
        try:
            stdout, stderr = (text.result(timeout) for text in texts)
        except BaseException:
            os.kill(pid, signal.SIGTERM)
            raise
        finally:
            code = int(server.recv(32))
    return subprocess.CompletedProcess(words, code, stdout, stderr)


def _read(descriptor):
    with os.fdopen(descriptor) as pipe:
        return pipe.read()


def _preload():
    import typer.main

    from lanewright.cli.main import app

    for name in PRELOADED:
        importlib.import_module(name)
    typer.main.get_command = functools.cache(typer.main.get_command)
    typer.main.get_command(app)  # builds the parser


def _serve(client):
    """Fork for each order, and report the child's id and exit code. Only a child returns."""
    _preload()
    gc.freeze()  # or each child's first collection would copy every page
    while True:
        order, pipes, _, _ = socket.recv_fds(client, _LONGEST_ORDER, 2)
        if not order:
            sys.exit()
        if not (pid := os.fork()):
            client.close()
            return json.loads(order), pipes
        for pipe in pipes:
            os.close(pipe)
        client.send(b"%d" % pid)
        client.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _become_the_command(order, pipes):
    os.setsid()
    for number, pipe in enumerate(pipes, 1):
        os.dup2(pipe, number)
        os.close(pipe)
    os.chdir(order["folder"])
    os.umask(order["umask"])
    os.environ.clear()
    os.environ.update(order["env"])
    sys.argv[1:] = order["words"]
    runpy.run_module("lanewright", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _become_the_command(*_serve(socket.socket(fileno=int(sys.argv[1]))))
