"""What 200 Lanes cost the operator, against 20.

    python -m benchmarks.operator_scaling [--sizes 20 200]

Each size gets a new control plane. The pods are the tests' scripted engine, so no figure here is an engine's. It counts
from the first Lane's creation until all are ready, and then for a restarted operator's look at each.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.kubernetes import cluster as control_plane
from tests.kubernetes.space import SCRIPTED, Space, reason
from tests.support.workbench import wait_until

LIMIT = 1.2  # times the ratio of the sizes


def cpu_seconds(cluster, name):
    return sum(psutil.Process(cluster.processes[name].pid).cpu_times()[:2])


def until_quiet(cluster):
    size = None
    while size != (size := (cluster.folder / "audit.log").stat().st_size):
        time.sleep(2)


def counted(requests):
    return len(requests), sum(each["verb"] not in ("get", "list", "watch") for each in requests)


def measure(count, folder):
    with control_plane.Cluster(folder) as cluster:
        cluster.push(SCRIPTED, control_plane.SCRIPTED)
        space = Space(cluster, "lanes", folder, folder)
        space.serve("warm")  # so that no import is counted, which would flatter the larger size
        until_quiet(cluster)
        seen, started = len(cluster.requests()), time.monotonic()
        before = {name: cpu_seconds(cluster, name) for name in ("operator", "kube-apiserver")}
        for number in range(count):
            space.create("Lane", f"lane-{number}", space.lane_spec(stuck_timeout=600))
        while (
            sum(reason(lane, "Ready") == "Ready" for lane in space.api.all("lanes", space.name, cached=True)) <= count
        ):
            time.sleep(max(0.5, count / 40))
        figures = {"seconds until all are ready": time.monotonic() - started}
        until_quiet(cluster)
        figures |= {f"{name}, CPU seconds": cpu_seconds(cluster, name) - spent for name, spent in before.items()}
        figures["requests"], figures["writes"] = counted(cluster.requests()[seen:])
        figures["operator, MiB resident"] = psutil.Process(cluster.processes["operator"].pid).memory_info().rss / 2**20
        cluster.stop("operator")
        until_quiet(cluster)
        seen = len(cluster.requests())
        cluster.start_operator()
        wait_until(lambda: time.sleep(1) or len(cluster.requests()) > seen + count, 300)
        until_quiet(cluster)
        figures["requests after a restart"], figures["writes after a restart"] = counted(cluster.requests()[seen:])
        return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs=2, default=(20, 200))
    few, many = parser.parse_args().sizes
    found = []
    for count in (few, many):
        print(f"starting {count} Lanes", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            found.append(measure(count, Path(folder)))
    print(f"| | {few} Lanes | {many} Lanes | ratio |\n| --- | --- | --- | --- |")
    for name, small in found[0].items():
        large = found[1][name]
        print(f"| {name} | {round(small, 1):,} | {round(large, 1):,} | {f'{large / small:.1f}' if small else ''} |")
    judged = ("operator, CPU seconds", "requests", "writes")
    sys.exit(any(found[1][name] > found[0][name] * LIMIT * many / few for name in judged))


if __name__ == "__main__":
    main()
