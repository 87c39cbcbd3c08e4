"""A real control plane on loopback: etcd, the API server, its controllers and its scheduler. Only the nodes stand in.

Every client is given this cluster's kubeconfig by name.
"""

import hashlib
import json
import os
import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil

from lanewright.operator.api import ApiError, connect
from lanewright.operator.names import GROUP
from lanewright.servers.processes.ports import free_port
from tests.support.tools import CONTROL_PLANE, tool
from tests.support.workbench import ROOT, wait_until

OPERATOR = "system:serviceaccount:lanewright:lanewright"
SCRIPTED = [sys.executable, "-S", str(ROOT / "tests" / "support" / "scripted_engine.py")]
AUDIT = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "users": [OPERATOR]}, {"level": "None"}],
}


class Cluster:
    address, reconciler = "127.0.0.1", "none"  # a Service cannot lead to loopback
    controllers = ("deployment", "replicaset", "garbagecollector", "serviceaccount")
    patience = 1  # what each time limit of a test is multiplied by

    def __init__(self, folder):
        self.folder, self.processes, self.registry = folder, {}, {}
        self.port, self.etcd, self.token = free_port(), f"http://127.0.0.1:{free_port()}", secrets.token_hex(16)
        self.server = f"https://{self.address}:{self.port}"

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in reversed(list(self.processes)):
            self.stop(name, gently=name == "node")

    def _start(self):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(tool, CONTROL_PLANE))
        folder, peer = self.folder, f"http://127.0.0.1:{free_port()}"
        request = (
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout tls.key -out tls.crt"
        )
        address = ["-addext", f"subjectAltName=IP:{self.address},IP:10.96.0.1"]
        subprocess.run([tool("openssl"), *request.split(), *address], cwd=folder, check=True, capture_output=True)
        (folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        (folder / "audit.json").write_text(json.dumps(AUDIT))
        (folder / "cluster.json").write_text(json.dumps({"server": self.server, "token": self.token}))
        (folder / "registry.json").write_text("{}")
        self.kubeconfig = self._kubeconfig("admin", self.token)
        self.api = connect(self.kubeconfig, None)
        urls = {"listen-client-urls": self.etcd, "advertise-client-urls": self.etcd, "listen-peer-urls": peer}
        self.spawn("etcd", [tool("etcd"), "--data-dir=etcd", *(f"--{name}={url}" for name, url in urls.items())])
        self.start_api_server()
        self.kubectl("apply", "--server-side", "-k", self.manifests())
        self.kubectl("wait", "--for=condition=Established", "crd", "--all")
        self.operator_config = self.account("lanewright", "lanewright")
        self.start_nodes()
        self.start_controllers()
        self.start_operator()

    def manifests(self):
        return ROOT / "deploy" / "base"

    def start_nodes(self):
        self.spawn("node", [sys.executable, "-m", "tests.kubernetes.node", self.folder], cwd=ROOT)

    def start_api_server(self):
        flags = f"""
            --etcd-servers={self.etcd} --bind-address={self.address} --advertise-address={self.address}
            --secure-port={self.port} --kubelet-preferred-address-types=InternalIP
            --tls-cert-file=tls.crt --tls-private-key-file=tls.key --cert-dir=. --token-auth-file=tokens.csv
            --authorization-mode=RBAC --service-account-key-file=tls.crt --service-account-signing-key-file=tls.key
            --service-account-issuer={self.server} --service-cluster-ip-range=10.96.0.0/16
            --endpoint-reconciler-type={self.reconciler} --disable-admission-plugins=TaintNodesByCondition
            --enable-admission-plugins=OwnerReferencesPermissionEnforcement
            --audit-policy-file=audit.json --audit-log-path=audit.log --audit-log-maxsize=10000"""
        self.spawn("kube-apiserver", [tool("kube-apiserver"), *flags.split()])
        wait_until(self._is_ready, 120)

    def _is_ready(self):
        assert self.processes["kube-apiserver"].poll() is None, self.log("kube-apiserver")[-2000:]
        try:
            return self.api.request("GET", "readyz")
        except ApiError:
            return False

    def start_controllers(self):
        common = [f"--kubeconfig={self.kubeconfig}", "--secure-port=0", "--leader-elect=false"]
        common += ["--kube-api-qps=500", "--kube-api-burst=500"]
        chosen = [f"--controllers={','.join(self.controllers)}", "--root-ca-file=tls.crt"]
        self.spawn("kube-controller-manager", [tool("kube-controller-manager"), *common, *chosen])
        self.spawn("kube-scheduler", [tool("kube-scheduler"), *common])

    def start_operator(self):
        """Unless it runs. With the shipped Deployment's arguments, and its account's own token."""
        if "operator" in self.processes:
            return
        self.health = f"127.0.0.1:{free_port()}"
        shipped = self.api.find("deployments", "lanewright", "lanewright")["spec"]["template"]["spec"]["containers"][0]
        words = [self.health if word.startswith("0.0.0.0") else word for word in shipped["args"]]
        env = {"LANEWRIGHT_HOME": str(self.folder / "home"), "LANEWRIGHT_DEBUG": "1", "OPERATOR_ONLY": "op3rat0r"}
        self.spawn("operator", [sys.executable, "-m", "lanewright", *words, "--kubeconfig", self.operator_config], env)

    def spawn(self, name, command, env=None, cwd=None):
        with (self.folder / f"{name}.log").open("ab") as log:
            env = (
                os.environ
                | {"LANEWRIGHT_HOME": str(self.folder / "home"), "KUBECONFIG": str(self.kubeconfig)}
                | (env or {})
            )
            self.processes[name] = subprocess.Popen(command, cwd=cwd or self.folder, env=env, stdout=log, stderr=log)

    def stop(self, name, gently=False):
        process = self.processes.pop(name)
        process.terminate() if gently else process.kill()
        return process.wait(60)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def engines(self):
        return psutil.Process(self.processes["node"].pid).children()

    def _kubeconfig(self, name, token, namespace="default"):
        cluster = {"server": self.server, "certificate-authority": str(self.folder / "tls.crt")}
        context = {"cluster": "test", "user": name, "namespace": namespace}
        config = {"apiVersion": "v1", "kind": "Config", "current-context": "test"}
        config |= {
            "clusters": [{"name": "test", "cluster": cluster}],
            "contexts": [{"name": "test", "context": context}],
        }
        path = self.folder / f"{namespace}-{name}.kubeconfig"
        path.write_text(json.dumps(config | {"users": [{"name": name, "user": {"token": token}}]}))
        return path

    def account(self, namespace, name):
        """The kubeconfig of a service account."""
        token = self.kubectl("create", "token", name, "-n", namespace, "--duration=3h").stdout.strip()
        return self._kubeconfig(name, token, namespace)

    def kubectl(self, *words, text=None, check=True, kubeconfig=None):
        own = ["--kubeconfig", kubeconfig or self.kubeconfig, "--cache-dir", self.folder / "kubectl"]
        done = subprocess.run([tool("kubectl"), *own, *words], input=text, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done

    def push(self, image, command, build=""):
        """Moves a tag, and gives its digest."""
        digest = f"sha256:{hashlib.sha256(f'{image} {command} {build}'.encode()).hexdigest()}"
        self.registry |= {image: digest, digest: [str(word) for word in command]}
        (self.folder / "registry.new").write_text(json.dumps(self.registry))
        (self.folder / "registry.new").replace(self.folder / "registry.json")
        return digest

    def requests(self):
        """What the operator has asked of the API server, by its audit log."""
        lines = (self.folder / "audit.log").read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.endswith("}\n") and line.count('"auditID"') == 1]

    def looks(self, name, since):
        """Whether it has read this resource after that many requests."""
        return any(
            each["verb"] == "get" and each.get("objectRef", {}).get("name") == name for each in self.requests()[since:]
        )

    def make_namespace(self, name):
        self.api.request("POST", "api/v1/namespaces", {"metadata": {"name": name}})
        wait_until(lambda: self.api.find("serviceaccounts", name, "default"))

    def clear(self, namespace):
        for plural in ("canaries", "lanes"):
            self.api.request("DELETE", f"apis/{GROUP}/v1/namespaces/{namespace}/{plural}")
