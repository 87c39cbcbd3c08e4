"""Turn what a lane file calls a model into files that the engine can load."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from lanewright import claims, paths
from lanewright.errors import LanewrightError
from lanewright.files import write_atomically
from lanewright.models.digest import digest_of, text_digest
from lanewright.models.facts import ModelFacts, config_facts, gguf_facts
from lanewright.models.selection import companion_files, gguf_files, safetensors_files, split_parts
from lanewright.progress import Progress, one_at_a_time

Format = Literal["gguf", "safetensors"]

HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*/[\w.-]+)(:(?P<quant>[\w.-]+))?(@(?P<revision>\w[\w./-]*))?")
# Raise this when the converter's output changes, so that older conversions are not reused.
_CONVERTER_VERSION = 1


@dataclass(frozen=True)
class Model:
    """A model as an engine is given it, with what is known of its files."""

    argument: str  # what the engine is given
    digest: str | None = None  # None where the files are out of reach
    size: int = 0
    facts: ModelFacts = field(default_factory=ModelFacts)


@dataclass(frozen=True)
class Source:
    """A local path, or a hub repository."""

    name: str
    form: Format
    path: Path | None = None
    repo: str | None = None
    quant: str | None = None
    revision: str | None = None

    @property
    def index(self) -> Path:
        """Lists the files that a hub name last resolved to, so that a fetched model needs no network."""
        return paths.cache() / "models" / "index" / text_digest(f"{self.name} {self.form}")

    def choose(self, names: Sequence[str]) -> list[str]:
        label = self.repo or str(self.path)
        if self.form == "gguf" or self.quant:
            try:
                if chosen := gguf_files(names, self.quant, label):
                    return chosen
            except LanewrightError:
                if "config.json" not in names or not any(name.endswith(".safetensors") for name in names):
                    raise
        return safetensors_files(names, label)


def locate(name: str, form: Format, folder: Path) -> Source:
    stem, colon, quant = name.rpartition(":")
    try:
        path = folder / Path(name).expanduser()
        if path.exists():
            return Source(name, form, path)
        if colon and stem and (folder / Path(stem).expanduser()).is_dir():
            return Source(name, form, folder / Path(stem).expanduser(), quant=quant)
    except (OSError, RuntimeError) as error:
        raise LanewrightError(f"{name!r:.80} is not a usable path", remedy="check it and its permissions") from error
    if (match := HUB_NAME.fullmatch(name)) and not name.lower().endswith(".gguf"):
        return Source(name, form, None, match["repo"], match["quant"], match["revision"])
    return Source(name, form, path)


def expected_model(source: Source) -> Model:
    """Return what can be told without fetching, converting or hashing anything."""
    files = installed_files(source)
    if files is None:
        return Model(source.name)
    if source.form == "gguf" and not _is_gguf(files):
        return Model(str(_conversion_path(source, files)), facts=_facts(files))
    return Model(_argument(files), facts=_facts(files))


def resolve_model(source: Source, env: Mapping[str, str], progress: Progress) -> Model:
    if source.repo:
        claims.hold(source.index)
    files = installed_files(source)
    if files is None:
        from lanewright.models import hub

        files = hub.fetch(str(source.repo), source.revision, source.choose, env, progress)
        write_atomically(source.index, json.dumps([str(file) for file in files]))
    if source.form == "gguf" and not _is_gguf(files):
        files = [_converted(source, files, progress)]
    facts = _facts(files)
    return Model(_argument(files), digest_of(files, progress), sum(file.stat().st_size for file in files), facts)


def companion(source: Source, keyword: str, env: Mapping[str, str], progress: Progress | None) -> Path | None:
    """Return the projector or draft that a hub GGUF comes with. Without `progress`, only one that has been fetched."""
    if not (source.repo and (files := installed_files(source)) and _is_gguf(files)):
        return None
    # The same index as a model's, so that the file is claimed and kept in the same way.
    index = replace(source, name=f"{source.name} {keyword}").index
    if progress:
        claims.hold(index)
    known = [Path(name) for name in json.loads(index.read_text())] if index.exists() else None
    if progress and (known is None or not all(file.exists() for file in known)):
        from lanewright.models import hub

        def choose(names: Sequence[str]) -> list[str]:
            return companion_files(names, source.choose(names)[0], keyword)

        known = hub.fetch(source.repo, source.revision, choose, env, progress)
        write_atomically(index, json.dumps([str(file) for file in known]))
    return known[0] if known else None


def installed_files(source: Source) -> list[Path] | None:
    path = source.path
    if path is None:
        known = [Path(name) for name in json.loads(source.index.read_text())] if source.index.exists() else []
        return known if known and all(file.exists() for file in known) else None
    if path.is_dir():
        files = [path / name for name in source.choose([entry.name for entry in path.iterdir()])]
    else:
        files = [path.with_name(name) for name in split_parts(path.name)]
    for file in files:
        if not file.is_file():
            remedy = "keep every part of a split GGUF in one folder" if path.exists() else "check the path"
            raise LanewrightError(f"there is no model at {file}", remedy=f"{remedy}, or give a hub id as owner/name")
    return files


def _is_gguf(files: list[Path]) -> bool:
    return len(files) == 1 or files[0].suffix.lower() == ".gguf"


def _argument(files: list[Path]) -> str:
    return str(files[0] if _is_gguf(files) else files[0].parent)


def _facts(files: list[Path]) -> ModelFacts:
    if _is_gguf(files):
        return gguf_facts(files[0])
    config = files[0].with_name("config.json")
    return config_facts(config) if config.exists() else ModelFacts()


def quant_of(source: Source) -> str:
    return (source.quant or "Q8_0").upper()


def _conversion_path(source: Source, files: list[Path]) -> Path:
    stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    stem = Path(source.repo or files[0].parent).name
    key = text_digest(f"{_CONVERTER_VERSION} {stamps}")[:12]
    return paths.cache() / "models" / "converted" / f"{stem}-{key}-{quant_of(source)}.gguf"


def _converted(source: Source, files: list[Path], progress: Progress) -> Path:
    target = _conversion_path(source, files)
    claims.hold(target)
    with one_at_a_time(target, progress):
        if not target.exists():
            from lanewright.models.convert import convert

            partial = target.with_suffix(".partial")
            try:
                convert(files[0].parent, partial, quant_of(source), progress)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
            progress.note(f"converted {source.name} to GGUF {quant_of(source)}")
    return target
