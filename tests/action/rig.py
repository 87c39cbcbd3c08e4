"""A repository with a pull request, a stand-in for GitHub's API, and a runner for the action's own steps."""

import json
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

from ruamel.yaml import YAML

from tests.support.workbench import ROOT

ACTION = YAML(typ="safe").load(ROOT / "action.yml")
TOKEN = "ghs_token_of_the_tests"


class Repository:
    def __init__(self, folder):
        self.folder, self.temp = folder / "my repo", folder / "temp"
        self.folder.mkdir()
        self.temp.mkdir()
        self.git("init")

    def git(self, *words):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *words]
        return (
            subprocess.run(command, cwd=self.folder, env=env, capture_output=True, check=True).stdout.decode().strip()
        )

    def commit(self, files):
        """None deletes a file, and its folder if that is then empty."""
        for name, text in files.items():
            if text is None:
                self.git("rm", name)
            else:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / name).write_text(text)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", "Change")
        return self.git("rev-parse", "HEAD")

    def pull_request(self, before, after):
        """Leave the merge checked out, as GitHub does."""
        base, self.head = self.commit(before), self.commit(after)
        self.git("checkout", self.git("commit-tree", "-p", base, "-p", self.head, "-m", "Merge", "HEAD^{tree}"))

    def environment(self, source="owner/servers", event="pull_request"):
        sides = {
            "head": {"sha": self.head, "repo": {"full_name": source}},
            "base": {"repo": {"full_name": "owner/servers"}},
        }
        (self.temp / "event.json").write_text(json.dumps({"pull_request": {"number": 7, **sides}}))
        for name in ("output", "summary"):
            (self.temp / name).write_text("")
        named = {"event_name": event, "repository": "owner/servers", "workflow": "Canary", "job": "canary", "run_id": 1}
        named |= {"server_url": "https://github.invalid", "workspace": self.folder, "action_path": ROOT}
        named |= {"event_path": self.temp / "event.json", "output": self.temp / "output"}
        named |= {"step_summary": self.temp / "summary"}
        return {f"GITHUB_{name.upper()}": str(value) for name, value in named.items()} | {"RUNNER_TEMP": str(self.temp)}

    def outputs(self):
        return dict(line.split("=", 1) for line in (self.temp / "output").read_text().splitlines())

    def summary(self):
        return (self.temp / "summary").read_text(encoding="utf-8")


def context_of(inputs):
    defaults = {name: each["default"] for name, each in ACTION["inputs"].items()}
    given = defaults | {"python": sys.executable, "token": TOKEN} | inputs
    return {f"inputs.{name}": value for name, value in given.items()} | {"!cancelled()": "true"}


def evaluated(expression, context):
    """All that the action uses of GitHub's expressions: names, joined by &&."""
    values = [context.get(name.strip(), "") for name in re.fullmatch(r"\$\{\{(.*)\}\}", expression)[1].split("&&")]
    return values[-1] if all(values) else ""


def run_steps(repository, api, **inputs):
    """Run each step as GitHub's runner would, and return the first exit code that is not 0, and the log."""
    context, code, log = context_of(inputs), 0, ""
    env = os.environ | repository.environment() | {"GITHUB_API_URL": api.url}
    for step in ACTION["runs"]["steps"]:
        if evaluated(step["if"], context) if "if" in step else not code:
            own = {name: evaluated(value, context) for name, value in step["env"].items()}
            command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
            done = subprocess.run(command, cwd=repository.folder, env=env | own, capture_output=True, text=True)
            code, log = code or done.returncode, log + done.stdout + done.stderr
            context |= {f"steps.{step.get('id')}.outputs.{name}": value for name, value in repository.outputs().items()}
    return code, log


class _Issues(BaseHTTPRequestHandler):
    def answer(self):
        api, url = self.server, urlsplit(self.path)
        text = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}").get("body", "")
        status, reply = 200, {}
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            status = 401
        elif url.path == "/user":
            status, reply = (200, api.user) if api.user["type"] == "User" else (403, {})
        elif self.command != "GET" and api.read_only:
            status = 403
        elif len(text) > 65_536:
            status = 422
        elif self.command == "PATCH":
            api.comments[int(url.path.removeprefix("/repos/owner/servers/issues/comments/"))]["body"] = text
        elif url.path != "/repos/owner/servers/issues/7/comments":
            status = 404
        elif self.command == "POST":
            api.comments.append({"body": text, "user": api.user})
        else:
            page, size = (int(parse_qs(url.query)[name][0]) for name in ("page", "per_page"))
            reply = [{"id": number, **each} for number, each in enumerate(api.comments)][(page - 1) * size :][:size]
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = do_PATCH = answer

    def log_message(self, *_):
        pass


@contextmanager
def github():
    with HTTPServer(("127.0.0.1", 0), _Issues) as api:
        api.url, api.comments, api.read_only = f"http://127.0.0.1:{api.server_port}", [], False
        api.user = {"login": "github-actions[bot]", "type": "Bot"}
        threading.Thread(target=api.serve_forever, args=[0.01]).start()
        try:
            yield api
        finally:
            api.shutdown()
