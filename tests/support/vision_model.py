"""A small vision model as GGUF files, kept in the cache. Lanewright's own converter takes no projector."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
from huggingface_hub import snapshot_download

from lanewright.progress import Progress, one_at_a_time
from tests.support import cpu_vllm, tools

REPO = "HuggingFaceTB/SmolVLM-256M-Instruct"
CONVERTER_BUILD = "8646"  # later packages leave the script out


def files():
    """Return the paths of the model and of its projector."""
    folder = tools.HOME / "smolvlm-256m"
    model, projector = folder / "model.gguf", folder / "mmproj.gguf"
    with one_at_a_time(folder, Progress()):
        if not (folder / "installed").exists():
            folder.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory() as scratch:
                source = _source(Path(scratch))
                _convert(source, model)
                _convert(source, projector, "--mmproj")
            (folder / "installed").touch()
    return model, projector


def _source(scratch):
    source = scratch / "model"
    source.mkdir()
    for path in Path(snapshot_download(REPO, allow_patterns=["*.json", "*.txt", "model.safetensors"])).iterdir():
        (source / path.name).symlink_to(path)
    # As published, every image is scaled up and cut into 17 tiles, which takes a CPU minutes.
    settings = source / "preprocessor_config.json"
    one_tile = json.loads(settings.read_text()) | {"size": {"longest_edge": 512}}
    settings.unlink()
    settings.write_text(json.dumps(one_tile))
    (scratch / "gguf").symlink_to(Path(gguf.__file__).parent)
    return source


def _convert(source, target, *options):
    """Run llama.cpp's script with torch and transformers from vLLM's environment, and gguf from this one."""
    script = tools.installed("llama.cpp", CONVERTER_BUILD, "cpu") / "bin" / "convert_hf_to_gguf.py"
    command = [cpu_vllm.environment() / "bin" / "python", script, source, "--outtype", "q8_0", "--outfile", target]
    subprocess.run([*command, *options], env=os.environ | {"PYTHONPATH": source.parent}, check=True, stdout=sys.stderr)
