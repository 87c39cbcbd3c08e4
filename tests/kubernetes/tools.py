"""The programs of a control plane, and actionlint, from conda-forge."""

import functools

from lanewright import paths
from lanewright.progress import Progress, one_at_a_time
from lanewright.serving.engines.installer import install_package

KUBERNETES = "1.34.3"
PACKAGES = {
    "etcd": ("etcd", "3.4.16"),
    "kubectl": ("kubernetes-client", KUBERNETES),
    "actionlint": ("actionlint", "1.7.12"),
    "shellcheck": ("shellcheck", "0.11.0"),
    "openssl": ("openssl", "3.6.5"),
    **dict.fromkeys(("kube-apiserver", "kube-controller-manager", "kube-scheduler"), ("kubernetes-server", KUBERNETES)),
}
HOME = paths.cache() / "kubernetes"


@functools.cache
def tool(name):
    package, version = PACKAGES[name]
    prefix, progress = HOME / f"{package}-{version}", Progress()
    with one_at_a_time(prefix, progress):
        if not (prefix / "installed").exists():
            assert install_package(package, version, "", prefix, progress), f"conda-forge has no {package} {version}"
            (prefix / "installed").touch()
    return prefix / "bin" / name
