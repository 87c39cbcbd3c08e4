from types import SimpleNamespace

import pytest

from lanewright.completion import Completion
from lanewright.engines.lora import effect
from lanewright.progress import Progress


@pytest.mark.parametrize(("url", "is_read"), [("http://127.0.0.1:8000", True), ("http://pod.example:8000", False)])
async def test_an_adapters_file_is_read_only_for_an_engine_on_this_machine(tmp_path, url, is_read):
    async def complete(*_, **__):
        return Completion()

    (tmp_path / "voice.gguf").write_bytes(b"weights")
    client = SimpleNamespace(url=url, complete=complete)

    found = await effect(client, str(tmp_path / "voice.gguf"), {}, {}, {}, Progress())

    assert (found["digest"] is not None) == is_read
