"""A test's own namespace in the shared cluster."""

import json
import subprocess
import sys
import time
from contextlib import closing
from http.client import HTTPConnection

from lanewright.operator import names, pods
from lanewright.operator.manifests import resource
from lanewright.operator.patches import difference, merged

REAL, SCRIPTED = "registry.test/llama.cpp:b9222", "registry.test/scripted:one"
# A shared machine's noise must not decide a verdict, and wide margins need few samples. The gate has tests of its own.
GATE = {"slowdown": 9, "recall_drop": 0.5, "depth": 128, "turn": {"new_tokens": 8, "output_tokens": 4}}


def reason(found, kind):
    """Only once the operator has seen the present spec."""
    current = found.get("status", {}).get("observedGeneration") == found["metadata"]["generation"]
    return pods.condition(found, kind).get("reason") if current else None


def message(found, kind):
    return pods.condition(found, kind)["message"]


class Space:
    def __init__(self, cluster, name, models, folder):
        self.cluster, self.name, self.models, self.folder = cluster, name, models, folder
        self.api = cluster.api.with_retries(60)
        cluster.make_namespace(name)

    def kubectl(self, *words, **options):
        return self.cluster.kubectl("-n", self.name, *words, **options)

    def apply(self, *documents, **options):
        return self.kubectl("apply", "-f", "-", text="\n".join(map(json.dumps, documents)), **options)

    def author(self):
        """The kubeconfig of someone who has only the shipped role for Canaries."""
        self.kubectl("create", "serviceaccount", "author")
        role = ["--clusterrole=lanewright-canary-author", f"--serviceaccount={self.name}:author"]
        self.kubectl("create", "rolebinding", "author", *role)
        return self.cluster.account(self.name, "author")

    def start(self, *words, kubeconfig=None):
        where = (
            ["--kubeconfig", kubeconfig] if kubeconfig else ["--kubeconfig", self.cluster.kubeconfig, "-n", self.name]
        )
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-m", "lanewright", "kube", *words, *where], cwd=self.folder, **pipes)

    def command(self, *words, code=0, **options):
        with self.start(*words, **options) as process:
            try:
                out, err = process.communicate(timeout=600 * self.cluster.patience)
            finally:
                process.kill()
        assert (process.returncode, "Traceback" in err) == (code, False), out + err
        return json.loads(out) if "--json" in words else subprocess.CompletedProcess(words, code, out, err)

    def lane_spec(self, real=False, **fields):
        spec = {"engine": "llama.cpp", "image": REAL if real else SCRIPTED, "model": "/models/small.gguf"}
        spec |= {"knobs": {"max_context": 512, "threads": 1} if real else {"max_context": 2048}, "gate": GATE}
        spec |= {"volume": {"host_path": str(self.models)}, "stuck_timeout": 60 if real else 1}
        # The scripted engine has no gauges, so it is given all of this time.
        return merged(spec | ({} if real else {"serve": {"drain_timeout": 0.1}}), fields)

    def create(self, kind, name, spec, **metadata):
        plural = {"Lane": "lanes", "Canary": "canaries"}[kind]
        return self.api.create(plural, resource(kind, {"name": name, "namespace": self.name, **metadata}, spec))

    def serve(self, name="chat", metadata=None, **fields):
        self.create("Lane", name, self.lane_spec(**fields), **metadata or {})
        return self.lane(name, "Ready")

    def edit(self, name="chat", plural="lanes", **spec):
        return self.api.patch(plural, {"metadata": {"namespace": self.name, "name": name}}, {"spec": spec})

    def replace(self, spec, change, name="chat"):
        self.edit(name, **difference(self.get("lanes", name)["spec"], merged(spec, change)))

    def try_(self, name, lane="chat", **spec):
        return self.create("Canary", name, {"lane": lane, "quick": True, **spec})

    def get(self, plural, name):
        return self.api.find(plural, self.name, name)

    def until(self, look, seconds=120):
        deadline = time.monotonic() + seconds * self.cluster.patience
        while not (found := look()):
            if time.monotonic() > deadline:
                shown = self.kubectl("get", "lanes,canaries,deployments,pods", "-o", "wide").stdout
                raise AssertionError(f"waited in vain\n{shown}\n{self.cluster.log('operator')[-3000:]}")
            time.sleep(0.1)
        return found

    def when(self, plural, name, holds, seconds=120):
        return self.until(lambda: (found := self.get(plural, name)) and holds(found) and found, seconds)

    def lane(self, name, state, kind="Ready"):
        return self.when("lanes", name, lambda lane: reason(lane, kind) == state)

    def canary(self, name, state, kind="Complete"):
        return self.when("canaries", name, lambda canary: reason(canary, kind) == state)

    def ended(self, name):
        going = (None, "Waiting", "LaneNotReady", "Queued", "Running")
        return self.when("canaries", name, lambda canary: reason(canary, "Complete") not in going, 600)

    def pods(self, labels=None):
        return self.api.all("pods", self.name, labels)

    def twins(self):
        return self.pods(names.CANARY)

    def running_twins(self):
        return [pod for pod in self.twins() if pods.has_started(pod)]

    def behind(self, service="chat"):
        """The pods that a Service's requests would go to."""
        selected = self.pods(names.selector(self.get("services", service)["spec"]["selector"]))
        return [pod for pod in selected if pods.is_ready(pod) and not names.is_ending(pod)]

    def connection(self, service="chat"):
        [pod] = self.behind(service)
        return closing(HTTPConnection(pod["status"]["podIP"], names.PORT, timeout=120))

    def served_context(self, service="chat"):
        with self.connection(service) as connection:
            connection.request("GET", "/props")
            return json.load(connection.getresponse())["default_generation_settings"]["n_ctx"]

    def production(self, lane="chat"):
        """Changes with any write to the spec of the Lane or its Deployment, to its Service, or to its pods."""
        own = names.selector({names.LANE: lane})
        specs = [self.get("lanes", lane), *self.api.all("deployments", self.name, own)]
        whole = [self.get("services", lane), *self.pods(own)]
        marks = [(each["metadata"]["uid"], each["metadata"]["generation"]) for each in specs]
        return marks + [(each["metadata"]["uid"], each["metadata"]["resourceVersion"]) for each in whole]

    def settles(self, lane="chat"):
        """With no twin, and one revision, which serves."""
        self.until(
            lambda: len(self.pods()) == len(self.api.all("deployments", self.name)) == len(self.behind(lane)) == 1
        )
        found = self.get("lanes", lane)
        assert self.behind(lane)[0]["metadata"]["labels"][names.REVISION] == found["status"]["serving"]["label"]
        return found

    def events(self, *about):
        """Their reasons, oldest first. Each comes a moment after the status that it tells of."""
        found = sorted(self.api.all("events", self.name), key=lambda each: int(each["metadata"]["resourceVersion"]))
        ours = [each for each in found if each["source"].get("component") == "lanewright"]
        return [each["reason"] for each in ours if not about or each["involvedObject"]["name"] in about]
