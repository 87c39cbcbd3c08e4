"""A stand-in for the kubelets of two nodes: it runs each pod's container as a process, and serves its logs.

    python -m tests.kubernetes.node FOLDER

The folder has the cluster's files. Its registry.json maps each image to a digest, and each digest to a command. A pod
gets a loopback address of its own in place of 0.0.0.0, and its hostPath volume by having the mount's path replaced. It
isolates nothing, and runs no liveness probe.
"""

import asyncio
import itertools
import json
import os
import random
import re
import signal
import ssl
import sys
from base64 import b64decode
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import aiohttp
from aiohttp import web

NODES = ("node-a", "node-b")
ROOM = {"cpu": "64", "memory": "256Gi", "pods": "500", "nvidia.com/gpu": "1", "amd.com/gpu": "1"}
BACK_OFF = 2  # seconds; a kubelet's start at 10


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def expanded(text, env):
    return re.sub(r"\$\$|\$\((\w+)\)", lambda match: env.get(match[1], match[0]) if match[1] else "$", text)


class Pod:
    def __init__(self, node, pod):
        self.node, self.spec, self.container = node, pod["spec"], pod["spec"]["containers"][0]
        self.namespace, self.uid = pod["metadata"]["namespace"], pod["metadata"]["uid"]
        self.path = f"/api/v1/namespaces/{self.namespace}/pods/{pod['metadata']['name']}"
        self.address, self.process, self.logs = next(node.addresses), None, []
        self.status = {
            "name": self.container["name"],
            "image": self.container["image"],
            "imageID": "",
            "restartCount": 0,
        }
        self.task, self.ending = asyncio.create_task(self.run()), None

    async def report(self, state, ready=False, phase="Running"):
        self.status |= {"state": state, "ready": ready, "started": ready}
        passed = ready and not self.spec.get("readinessGates")
        conditions = [("PodScheduled", True), ("ContainersReady", ready), ("Ready", passed)]
        status = {"phase": phase, "podIP": self.address, "podIPs": [{"ip": self.address}]}
        status["containerStatuses"] = [self.status]
        status["conditions"] = [{"type": k, "status": str(on), "lastTransitionTime": now()} for k, on in conditions]
        await self.node.call("PATCH", f"{self.path}/status", {"metadata": {"uid": self.uid}, "status": status})

    async def wait_for(self, find, reason, message):
        while (found := await find()) is None:
            await self.report({"waiting": {"reason": reason, "message": message}}, phase="Pending")
            await asyncio.sleep(BACK_OFF)
        return found

    async def pull(self):
        registry, image = json.loads((self.node.folder / "registry.json").read_text()), self.container["image"]
        digest = image.partition("@")[2] or registry.get(image)
        if digest in registry:
            self.status["imageID"] = f"{re.sub('[:@][^/]*$', '', image)}@{digest}"
        return registry.get(digest)

    async def environment(self):
        env = {}
        for each in self.container.get("env", ()):
            if source := each.get("valueFrom", {}).get("secretKeyRef"):
                secret = await self.node.call("GET", f"/api/v1/namespaces/{self.namespace}/secrets/{source['name']}")
                if source["key"] not in secret.get("data", {}):
                    return None
                env[each["name"]] = b64decode(secret["data"][source["key"]]).decode()
            else:
                env[each["name"]] = expanded(each.get("value", ""), env)
        return env

    def on_the_host(self, word):
        folders = {each["name"]: each.get("hostPath", {}).get("path") for each in self.spec.get("volumes", ())}
        for mount in self.container.get("volumeMounts", ()):
            if folders[mount["name"]] and word.startswith(f"{mount['mountPath']}/"):
                return folders[mount["name"]] + word.removeprefix(mount["mountPath"])
        return self.address if word == "0.0.0.0" else word

    async def run(self):
        for restarts in itertools.count():
            program = await self.wait_for(self.pull, "ErrImagePull", "manifest unknown")
            env = await self.wait_for(self.environment, "CreateContainerConfigError", "secret not found")
            words = [self.on_the_host(expanded(word, env)) for word in self.container["args"]]
            self.logs.append(self.node.folder / "pods" / f"{self.uid}-{restarts}.log")
            with self.logs[-1].open("wb") as log:
                env |= {"POD_IP": self.address, "PATH": os.environ["PATH"]}
                self.process = await asyncio.create_subprocess_exec(*program, *words, env=env, stdout=log, stderr=log)
            self.status |= {"restartCount": restarts, "containerID": f"process://{self.process.pid}"}
            running = {"running": {"startedAt": now()}}
            await self.report(running)
            if await self.becomes_healthy():
                await self.report(running, ready=True)
            code = await self.process.wait()
            ended = {"exitCode": code if code >= 0 else 128 - code, "containerID": self.status["containerID"]}
            ended |= {"reason": "Error" if code else "Completed"}
            if self.spec["restartPolicy"] == "Never":
                return await self.report({"terminated": ended}, phase="Failed" if code else "Succeeded")
            self.status["lastState"] = {"terminated": ended}
            if restarts:  # the first restart comes at once
                await self.report({"waiting": {"reason": "CrashLoopBackOff", "message": "back-off"}})
                await asyncio.sleep(BACK_OFF * restarts)
        return None

    async def becomes_healthy(self):
        probe = self.container.get("startupProbe", {}).get("httpGet")
        while probe and self.process.returncode is None:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self.node.plain.get(f"http://{self.address}:{probe['port']}{probe['path']}") as reply:
                    if reply.status == 200:
                        break
            await asyncio.sleep(0.1)
        return self.process.returncode is None

    async def stop(self):
        self.task.cancel()
        if self.process and self.process.returncode is None:
            self.process.terminate()
            try:
                await asyncio.wait_for(self.process.wait(), self.spec["terminationGracePeriodSeconds"])
            except TimeoutError:
                self.process.kill()
                await self.process.wait()

    async def end(self):
        await self.stop()
        await self.node.call("DELETE", self.path, {"gracePeriodSeconds": 0, "preconditions": {"uid": self.uid}})

    def log(self, previous):
        """The kubelet's choice: the previous log is that of lastState, which is the newest while a restart waits."""
        state = self.status.get("state", {})
        if not self.logs or (previous and "lastState" not in self.status):
            raise web.HTTPBadRequest(text="there is no such container")
        number = self.status["restartCount"]
        return self.logs[number - 1 if previous and "waiting" not in state else number].read_bytes()


class Node:
    def __init__(self, folder):
        self.folder, self.pods = folder, {}
        self.settings = json.loads((folder / "cluster.json").read_text())
        network = random.randrange(16, 250)
        self.addresses = (f"127.{network}.{number // 250}.{number % 250 + 1}" for number in itertools.count())
        headers = {"Authorization": f"Bearer {self.settings['token']}"}
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=folder / "tls.crt"))
        self.api = aiohttp.ClientSession(self.settings["server"], headers=headers, connector=connector)
        self.plain = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True))

    async def call(self, method, path, body=None):
        kind = {"Content-Type": f"application/{'merge-patch+' if method == 'PATCH' else ''}json"}
        while True:
            with suppress(aiohttp.ClientError):
                async with self.api.request(method, path, data=body and json.dumps(body), headers=kind) as reply:
                    if reply.status < 500 and reply.status != 429:
                        return await reply.json()
            await asyncio.sleep(0.2)

    def enqueue(self, pod, gone=False):
        uid = pod["metadata"]["uid"]
        if uid not in self.pods and pod["spec"].get("nodeName"):
            self.pods[uid] = Pod(self, pod)
        if (own := self.pods.get(uid)) and (gone or "deletionTimestamp" in pod["metadata"]):
            own.ending = own.ending or asyncio.create_task(own.end())

    async def watch(self):
        # From the API server's cache as it stands. On this etcd, a watch from "now" waits until some pod changes.
        path = "/api/v1/pods?watch=true&resourceVersion=0"
        while True:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self.api.get(path, timeout=aiohttp.ClientTimeout()) as reply:
                    async for line in reply.content:
                        if (event := json.loads(line)).get("type") in ("ADDED", "MODIFIED", "DELETED"):
                            self.enqueue(event["object"], event["type"] == "DELETED")
            await asyncio.sleep(0.2)

    async def serve_log(self, request):
        path = "/api/v1/namespaces/{namespace}/pods/{pod}".format_map(request.match_info)
        pod = next(pod for pod in reversed(self.pods.values()) if pod.path == path)
        return web.Response(body=pod.log(request.query.get("previous") == "true"))

    async def run(self):
        (self.folder / "pods").mkdir()
        app, tls = web.Application(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", self.serve_log)
        tls.load_cert_chain(self.folder / "tls.crt", self.folder / "tls.key")
        runner = web.AppRunner(app)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        status = {"capacity": ROOM, "allocatable": ROOM, "conditions": [{"type": "Ready", "status": "True"}]}
        status["addresses"] = [{"type": "InternalIP", "address": "127.0.0.1"}]
        status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": runner.addresses[0][1]}}
        for name in NODES:
            await self.call("POST", "/api/v1/nodes", {"metadata": {"name": name}, "status": status})
        watching = asyncio.create_task(self.watch())
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, watching.cancel)
        try:
            await watching
        finally:
            for pod in self.pods.values():
                pod.spec["terminationGracePeriodSeconds"] = 0
            await asyncio.gather(*(pod.stop() for pod in self.pods.values()))
            os._exit(0)


async def main():
    await Node(Path(sys.argv[1])).run()


if __name__ == "__main__":
    asyncio.run(main())
