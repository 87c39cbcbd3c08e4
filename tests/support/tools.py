"""Programs that tests need, from conda-forge. They are kept in Lanewright's cache, so every checkout shares them."""

import functools
import platform

from lanewright import paths
from lanewright.engines.installer import install_package
from lanewright.progress import Progress, one_at_a_time

KUBERNETES = "1.34.3"
CONTROL_PLANE = {
    "etcd": ("etcd", "3.4.16"),
    "kubectl": ("kubernetes-client", KUBERNETES),
    "openssl": ("openssl", "3.6.5"),
    **dict.fromkeys(("kube-apiserver", "kube-controller-manager", "kube-scheduler"), ("kubernetes-server", KUBERNETES)),
}
PACKAGES = {
    **CONTROL_PLANE,
    **dict.fromkeys(("kubelet", "kube-proxy"), ("kubernetes-node", KUBERNETES)),
    "actionlint": ("actionlint", "1.7.12"),
    "shellcheck": ("shellcheck", "0.11.0"),
    "docker-compose": ("docker-compose", "5.5.1"),
}
TORCH = "2.13.0"
HOME = paths.cache() / "tools"


@functools.cache
def installed(package, version, build=""):
    """Return the folder that holds the package and all that it depends on."""
    prefix, progress = HOME / f"{package}-{version}", Progress()
    with one_at_a_time(prefix, progress):
        if not (prefix / "installed").exists():
            found = install_package(package, version, build, prefix, progress)
            assert found, f"conda-forge has no {package} {version} for this machine"
            (prefix / "installed").touch()
    return prefix


def tool(name):
    return installed(*PACKAGES[name]) / "bin" / name


def torch_prefix():
    """Return the folder of a Python 3.11 with torch's CPU build. On Linux, PyPI's torch brings several GB of CUDA."""
    blas = "mkl" if platform.machine() == "x86_64" else "generic"
    return installed("pytorch", TORCH, f"cpu_{blas}_py311")
