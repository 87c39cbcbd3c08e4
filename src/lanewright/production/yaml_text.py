"""Write YAML for other programs to read: compose, kubectl and kustomize."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

# They read YAML 1.1, where these are booleans and numbers.
_RISKY = re.compile(r"y|n|yes|no|on|off|[-+]?[\d_:.]+|0[xob]\w+", re.IGNORECASE)


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, text: str) -> Any:
        quoted = _RISKY.fullmatch(text) or not text.isprintable()  # only double quotes can escape
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"' if quoted else None)


_Representer.add_representer(str, _Representer.text)


def as_yaml(documents: Iterable[dict[str, Any]]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, False, 4096
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump_all(documents, text)
    return text.getvalue()
