"""Time `checkpoint diff` on two sparse trees of over 100 GB, beside the safetensors library only listing them.

    python -m benchmarks.checkpoint_diff

Needs Linux, for its count of the bytes read, and the `train` extra, for the peer.
"""

import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
from safetensors import safe_open

from tests.voice.checkpoint.trees import diff, moe, quantised, write_safetensors, write_tree


def measure(label: str, work: Callable[[], object]) -> None:
    before, started = psutil.Process().io_counters().read_chars, time.process_time()
    work()
    seconds, read = time.process_time() - started, psutil.Process().io_counters().read_chars - before
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"  {label:44} {seconds:5.2f} s of CPU  {read / 1e6:7.1f} MB read  {peak / 1e6:7.1f} MB allocated")


def listed(*trees: Path) -> None:
    for file in (file for tree in trees for file in tree.glob("*.safetensors")):
        with safe_open(file, "numpy") as opened:
            for name in opened.keys():  # noqa: SIM118
                opened.get_slice(name).get_shape()


def loaded_whole(tree: Path) -> None:
    with safe_open(tree / "model.safetensors", "numpy") as opened:
        np.isfinite(opened.get_tensor("w")).all()


def main(folder: Path) -> None:
    tensors = moe(layers=48, experts=128, width=2560)
    a = write_tree(folder / "a", tensors, 50, num_hidden_layers=48)
    b = write_tree(folder / "b", quantised(tensors, "fp8", "layers"), 25, num_hidden_layers=48)
    document = diff(a, b)
    print(
        *(f"{document[side]['bytes'] / 1e9:.0f} GB in {document[side]['tensors']:,} tensors;" for side in "ab"), end=" "
    )
    print(document["findings"][0]["cause"][:50])
    measure("checkpoint diff", lambda: diff(a, b))
    measure("safetensors, listing shapes (by mmap)", lambda: listed(a, b))

    one = write_tree(folder / "one")
    write_safetensors(one / "model.safetensors", {"w": ("F16", (250_000_000,))})
    print("one tensor of 500 MB")
    measure("checkpoint diff --scan-nan", lambda: diff(one, one, scan=True))
    measure("safetensors and numpy.isfinite (by mmap)", lambda: loaded_whole(one))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
