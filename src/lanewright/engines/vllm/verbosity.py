"""Undo the settings that silence the log lines and metrics which proofs read."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from lanewright.engines.flags import Option, with_json_keys, without

_QUIET_LEVELS = ("WARN", "WARNING", "ERROR", "CRITICAL", "FATAL")


def _is_quiet(option: Option) -> bool:
    flag, value = option.flag.replace("_", "-"), " ".join(option.values).strip('"').upper()
    if flag in ("--log-level", "--logging-config.log-level"):
        return value in _QUIET_LEVELS
    return flag == "--disable-log-stats" or (flag, value) == ("--logging-config.configure-logging", "FALSE")


def verbose_args(args: Sequence[str]) -> list[str]:
    return without(args, lambda option: any(map(_is_quiet, with_json_keys(option))))


def verbose_env(env: Mapping[str, str]) -> dict[str, str]:
    given, raised = {**os.environ, **env}, {}
    if given.get("VLLM_LOGGING_LEVEL", "").upper() in _QUIET_LEVELS:
        raised["VLLM_LOGGING_LEVEL"] = "INFO"
    if given.get("VLLM_CONFIGURE_LOGGING") == "0":
        raised["VLLM_CONFIGURE_LOGGING"] = "1"
    return raised
