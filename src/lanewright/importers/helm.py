"""The engines of Helm values: the vLLM production stack's, Ollama's chart's, and any that spell out a container."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.importers.command import EngineStart, Found, Source
from lanewright.importers.compose_files import as_list
from lanewright.importers.kubernetes import Data, in_pod

# The keys of vllmConfig, and of the model itself, that the production stack turns into the flag of that name.
_VALUES = "maxModelLen dtype tensorParallelSize pipelineParallelSize maxNumSeqs gpuMemoryUtilization maxLoras".split()
_VALUES += ["toolCallParser", "runner", "convert"]
_SWITCHES = {"enableLoRA": "--enable-lora", "enableTool": "--enable-auto-tool-choice"}
_READ = re.compile(
    r"name|repository|tag|modelURL|vllmConfig|lmcacheConfig|env|hf_token|chatTemplate|(request|limit)(CPU|Memory|GPU\w*)"
    r"|resources|shmSize|enable(PrefixCaching|ChunkedPrefill)|extraArgs|v0"
    r"|replicaCount|node\w+|affinity|tolerations|\w*[aA]nnotations|\w*[lL]abels|imagePull\w+|serviceAccountName|pvc\w+"
)


def starts(source: Source) -> Found:
    values, found = source.document().data, Found()
    try:
        for name, pod, notes in (
            _production_stack(values) if "servingEngineSpec" in values else _containers(values, "1")
        ):
            for _, start in in_pod(pod, {}, source.name, source):
                found[name] = replace(start, notes=[*start.notes, *notes]) if isinstance(start, EngineStart) else start
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        what, remedy = "these values cannot be read", "import what `helm template` prints"
        raise LanewrightError(what, where=source.name, remedy=remedy) from error
    return found


def _is_true(value: Any) -> bool:
    return str(value).lower() in ("true", "yes", "on")


def _production_stack(values: Data) -> Iterator[tuple[str, Data, list[str]]]:
    stack = values["servingEngineSpec"]
    for number, model in enumerate(stack.get("modelSpec") or (), 1):
        config, cache = model.get("vllmConfig") or {}, model.get("lmcacheConfig") or {}
        given = {**model, **config}
        args = [model.get("modelURL") or "", *(flag for key, flag in _SWITCHES.items() if _is_true(model.get(key)))]
        args += [
            word
            for key in _VALUES
            if given.get(key)
            for word in ("--" + re.sub("([A-Z])", r"-\1", key).lower(), given[key])
        ]
        if "enableChunkedPrefill" in config:
            args.append(f"--{'no-' * (not _is_true(config['enableChunkedPrefill']))}enable-chunked-prefill")
        notes = [
            f"`{key}` was not carried over"
            for key in given
            if not (_READ.fullmatch(key) or key in (*_VALUES, *_SWITCHES))
        ]
        if config:
            args.append(f"--{'no-' * (not _is_true(config.get('enablePrefixCaching')))}enable-prefix-caching")
            notes += ["the chart turns prefix caching off unless enablePrefixCaching is true"] * (
                "enablePrefixCaching" not in config
            )
        args += config.get("extraArgs") or ()
        args += ["--chat-template", f"/templates/{model['chatTemplate']}"] if model.get("chatTemplate") else []
        env = {"VLLM_USE_V1": "0"} if config.get("v0") == "1" else {}
        if _is_true(cache.get("enabled")):
            transfer = {"kv_connector": "LMCacheConnectorV1", "kv_role": cache.get("kvRole", "kv_both")}
            args += ["--kv-transfer-config", json.dumps(transfer)]
            if (size := cache.get("cpuOffloadingBufferSize", "0")) != "0":
                env |= {"LMCACHE_LOCAL_CPU": "True", "LMCACHE_MAX_LOCAL_CPU_SIZE": size}
            left = cache.keys() - {"enabled", "kvRole", "cpuOffloadingBufferSize"}
            notes += [f"lmcacheConfig's `{key}` was not carried over" for key in sorted(left)]
        notes += ["twins lack the chart's volume at /data: mount what they need of it"] * ("pvcStorage" in model)
        secrets = {"HF_TOKEN": model.get("hf_token"), "VLLM_API_KEY": stack.get("vllmApiKey")}
        listed = [*_env(env | (stack.get("configs") or {})), *_env(model.get("env"))]
        listed += [
            {"name": name, "valueFrom": {"secretKeyRef": {"name": "a Secret"}}} for name in secrets if secrets[name]
        ]
        limits = {"cpu": model.get("limitCPU"), "memory": model.get("limitMemory")}
        limits[model.get("requestGPUType", "nvidia.com/gpu")] = model.get("requestGPU", "0")
        program = "/opt/venv/bin/vllm" if model["repository"] == "lmcache/vllm-openai" else "vllm"
        container: dict[str, Any] = {
            "image": f"{model['repository']}:{model['tag']}",
            "command": [program, "serve"],
            "args": args,
        }
        container |= {"env": listed, "resources": model.get("resources") or {"limits": limits}}
        shared = {"name": "shm", "emptyDir": {"sizeLimit": model.get("shmSize", "20Gi")}}
        container["volumeMounts"] = [{"name": "shm", "mountPath": "/dev/shm"}] * ("tensorParallelSize" in config)
        yield model.get("name") or str(number), {"containers": [container], "volumes": [shared]}, notes


def _env(written: Any) -> list[Data]:
    if isinstance(written, dict):
        return [
            {"name": name, **(value if isinstance(value, dict) else {"value": value})}
            for name, value in written.items()
        ]
    return [
        dict(zip(("name", "value"), each.split("=", 1), strict=False)) if isinstance(each, str) else each
        for each in written or ()
    ]


def _containers(data: Any, name: str) -> Iterator[tuple[str, Data, list[str]]]:
    """Yield a pod for each mapping that has an image."""
    if isinstance(data, dict) and (image := data.get("image") or ("ollama" in data and "ollama/ollama")):
        parts = image if isinstance(image, dict) else {"repository": image}
        repository = "/".join(filter(None, (parts.get("registry"), parts.get("repository") or parts.get("name"))))
        repository = repository or "ollama/ollama" * ("ollama" in data)
        container: dict[str, Any] = {
            "image": ":".join(filter(None, (repository, parts.get("tag")))),
            "resources": data.get("resources"),
        }
        command = data.get("command") or parts.get("command") or []
        script = ["sh", "-c", "\n".join(data["commands"])] if data.get("commands") else []  # as dstack has it
        container["command"] = script or (shlex.split(command) if isinstance(command, str) else command)
        if "".join(container["command"][:1]).startswith("-"):
            data, container["command"] = {**data, "args": container["command"]}, []
        container["args"] = [word for key in ("args", "extraArgs") for word in as_list(data.get(key) or [])]
        container["env"] = [
            each for key in ("env", "environment", "extraEnv", "extraEnvVars") for each in _env(data.get(key))
        ]
        notes = [
            "only the image, command, env and resources were read: import what `helm template` prints for the rest"
        ]
        yield name, {"containers": [container]}, notes
    for key, each in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        yield from _containers(each, str(key)) if key != "initContainers" else ()
