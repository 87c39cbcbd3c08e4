"""A whole cluster of one node, in a sandbox: a kubelet, kube-proxy and containerd beside the control plane.

The operator is the shipped Deployment, with only its image's name filled in.
"""

import json
import shutil
import time
from contextlib import ExitStack

from tests.kubernetes import registry, sandbox
from tests.kubernetes.cluster import Cluster
from tests.support import tools
from tests.support.tools import tool
from tests.support.workbench import ROOT, wait_until

PAUSE, OPERATOR = f"{registry.HOST}/pause:1", f"{registry.HOST}/lanewright:test"
PODS, SOCKET = "10.244.0.0/24", "/run/containerd/containerd.sock"
CONTAINERD = """
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/run/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_apparmor = true  # its profile would be the whole machine's
restrict_oom_score_adj = true  # no pod is safer from the OOM killer than the test is
cni = {{bin_dir = "{plugins}", conf_dir = "{folder}/cni"}}
registry.config_path = "{folder}/hosts"
"""
HOSTS = f'server = "http://127.0.0.1:{registry.PORT}"\n[host]\n'  # as a mirror, a miss would go on to a name server
NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": PODS, "routes": [{"dst": "0.0.0.0/0"}]}}],
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{SOCKET}",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "protectKernelDefaults": True,
    "oomScoreAdj": 0,
    "failSwapOn": False,
    "evictionHard": {"memory.available": "0%"},  # which also turns off the other thresholds
    "imageGCHighThresholdPercent": 100,
    "resolvConf": "",
    "volumePluginDir": "/run/volume-plugins",
}
PROXY = {
    "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
    "kind": "KubeProxyConfiguration",
    "mode": "iptables",
    "clusterCIDR": PODS,
    "oomScoreAdj": 0,
    "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
}


class RealCluster(Cluster):
    address = sandbox.ADDRESS
    reconciler = "lease"
    patience = 5  # images are really pulled
    controllers = (*Cluster.controllers, "endpointslice", "root-ca-certificate-publisher-controller")

    def __init__(self, folder, images):
        super().__init__(folder)
        self.registry, self.sandbox = images, sandbox.Sandbox(folder)
        # Fetched now, since nothing can be from inside.
        self._plugins = tools.installed("cni-plugins", "1.3.0") / "lib" / "cni"
        for name in (*tools.CONTROL_PLANE, "kubelet"):
            tool(name)

    def __enter__(self):
        with ExitStack() as stack:
            stack.callback(super().__exit__)  # last, to collect what ended with the sandbox
            stack.enter_context(self.sandbox)
            stack.callback(stack.enter_context(self.registry.serve()).shutdown)
            self._start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def spawn(self, name, command):
        super().spawn(name, self.sandbox.inside(command))

    def manifests(self):
        copy = shutil.copytree(ROOT / "deploy" / "base", self.folder / "deploy")
        shipped = (copy / "operator.yaml").read_text()
        (copy / "operator.yaml").write_text(shipped.replace("replace-me.invalid/lanewright:TAG", OPERATOR))
        return copy

    def start_nodes(self):
        folder, login = self.folder, str(self.kubeconfig)
        (folder / "cni").mkdir()
        (folder / "cni" / "pods.conflist").write_text(json.dumps(NETWORK))
        (folder / "hosts" / registry.HOST).mkdir(parents=True)
        (folder / "hosts" / registry.HOST / "hosts.toml").write_text(HOSTS)
        (folder / "containerd.toml").write_text(CONTAINERD.format(pause=PAUSE, folder=folder, plugins=self._plugins))
        (folder / "kubelet.json").write_text(json.dumps(KUBELET))
        (folder / "proxy.json").write_text(json.dumps(PROXY | {"clientConnection": {"kubeconfig": login}}))
        self.spawn("containerd", ["containerd", "--config=containerd.toml"])
        wait_until(lambda: "containerd successfully booted" in self.log("containerd"))
        own = ["--config=kubelet.json", f"--kubeconfig={login}", f"--node-ip={self.address}"]
        self.spawn("kubelet", [tool("kubelet"), *own])
        self.spawn("kube-proxy", [tool("kube-proxy"), "--config=proxy.json"])

    def start_operator(self):
        def is_up():
            for name, process in self.processes.items():
                assert process.poll() is None, self.log(name)[-2000:]
            return self.api.find("deployments", "lanewright", "lanewright")["status"].get("readyReplicas")

        wait_until(lambda: is_up() or time.sleep(1), 600)

    def log(self, name):
        if name != "operator":
            return super().log(name)
        return self.kubectl("-n", "lanewright", "logs", "deployment/lanewright").stdout
