"""Find what `ollama create` would add to a GGUF, without the copy that it would make.

Ollama chooses a chat template, stop words and a parser from the file's header. So an empty server of the lane's own
build is given a file that has only that header's texts, and is asked what it made of it.
"""

from __future__ import annotations

import hashlib
import json
import math
import struct
import tempfile
from typing import Any

from lanewright import paths
from lanewright.engines.ollama.modelfile import Modelfile, parse_modelfile
from lanewright.engines.staging import Site, request
from lanewright.files import write_atomically
from lanewright.models.digest import text_digest
from lanewright.models.gguf_metadata import GgufHeader

_STRING, _ALIGNMENT = 8, 32
_NO_TEMPLATE = "{{ .Prompt }}"


def config_of(header: GgufHeader) -> dict[str, Any]:
    from gguf.constants import LlamaFileType  # slow to import

    family, count = header.metadata.get("general.architecture"), sum(math.prod(each.shape) for each in header.tensors)
    types = {kind.value: kind.name.removeprefix("MOSTLY_").removeprefix("ALL_") for kind in LlamaFileType}
    return {
        "model_format": "gguf",
        "model_family": family,
        "model_families": [family],
        "model_type": f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.2f}M",
        "file_type": types.get(header.metadata.get("general.file_type", -1), "unknown"),
    }


def chosen_by_ollama(site: Site, header: GgufHeader, env: dict[str, str]) -> Modelfile:
    assert site.progress
    stand_in = _without_weights(header)
    digest = f"sha256:{hashlib.sha256(stand_in).hexdigest()}"
    memo = paths.cache() / "help" / text_digest(f"{site.build_digest} {digest}")
    if site.build_digest and memo.exists():
        text = memo.read_text(encoding="utf-8")
    else:
        try:
            text = _imported(site, stand_in, digest, env)
        except (OSError, ValueError, LookupError) as error:
            site.progress.warn(f"Ollama did not say which chat template suits the model ({error}); give it a TEMPLATE")
            return Modelfile()
        write_atomically(memo, text)
    chosen = parse_modelfile(text, "what Ollama made of the model")
    # Releases that run llama-server show the file's own Jinja template, which is no layer of the model.
    if (template := chosen.texts.get("template", "")) == _NO_TEMPLATE or "{%" in template:
        del chosen.texts["template"]
    return chosen


def _imported(site: Site, stand_in: bytes, digest: str, env: dict[str, str]) -> str:
    with tempfile.TemporaryDirectory() as folder, site.scratch_server(env | {"OLLAMA_MODELS": folder}) as url:
        request(f"{url}/api/blobs/{digest}", stand_in)
        request(f"{url}/api/create", json.dumps({"model": "m", "files": {"m.gguf": digest}, "stream": False}).encode())
        return str(json.loads(request(f"{url}/api/show", b'{"model": "m"}'))["modelfile"])


def _without_weights(header: GgufHeader) -> bytes:
    def string(text: str) -> bytes:
        return struct.pack("<Q", len(raw := text.encode())) + raw

    texts = {key: value for key, value in header.metadata.items() if isinstance(value, str)}
    raw = b"GGUF" + struct.pack("<IQQ", 3, 0, len(texts))
    raw += b"".join(string(key) + struct.pack("<I", _STRING) + string(value) for key, value in texts.items())
    return raw + bytes(-len(raw) % _ALIGNMENT)
