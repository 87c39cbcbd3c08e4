"""A registry that can only be pulled from, so that a node resolves tags and reports digests as it does anywhere."""

import hashlib
import json
import shutil
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOST, PORT = "registry.test", 5000
OCI = "application/vnd.oci.image"


class Registry:
    def __init__(self, folder):
        self.folder, self.tags = folder, {}

    def save(self, image):
        """Copy an image out of Docker, and return its manifest."""
        with tempfile.TemporaryDirectory(dir=self.folder) as unpacked:
            subprocess.run(["bash", "-c", 'docker save "$0" | tar -x', image], cwd=unpacked, check=True)
            [listed] = json.loads(Path(unpacked, "manifest.json").read_text())
            config = self._blob(Path(unpacked, listed["Config"]), "config.v1+json")
            layers = [self._blob(Path(unpacked, layer), "layer.v1.tar") for layer in listed["Layers"]]
        return {"schemaVersion": 2, "mediaType": f"{OCI}.manifest.v1+json", "config": config, "layers": layers}

    def _blob(self, file, kind):
        with file.open("rb") as opened:
            digest = f"sha256:{hashlib.file_digest(opened, 'sha256').hexdigest()}"
        if not (self.folder / digest).exists():
            (self.folder / digest).hardlink_to(file.resolve())
        return {"mediaType": f"{OCI}.{kind}", "digest": digest, "size": file.stat().st_size}

    def push(self, image, manifest):
        """Move a tag, and return its digest."""
        self.tags[image] = self._document(manifest, "manifest.v1+json")["digest"]
        return self.tags[image]

    def copy(self, source, image, **labels):
        """Push the files of one image as another, whose digest depends on the labels."""
        manifest = json.loads((self.folder / self.tags[source]).read_text())
        config = json.loads((self.folder / manifest["config"]["digest"]).read_text())
        config["config"]["Labels"] = labels
        return self.push(image, manifest | {"config": self._document(config, "config.v1+json")})

    def _document(self, content, kind):
        with tempfile.NamedTemporaryFile(dir=self.folder) as file:
            Path(file.name).write_text(json.dumps(content))
            return self._blob(Path(file.name), kind)

    def serve(self):
        """Return the running server."""
        server = ThreadingHTTPServer(("127.0.0.1", PORT), _Handler)
        server.registry = self
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        registry = self.server.registry
        repository, _, reference = self.path.partition("?")[0].removeprefix("/v2/").rsplit("/", 2)
        file = registry.folder / registry.tags.get(f"{HOST}/{repository}:{reference}", reference)
        if not file.is_file():
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", f"{OCI}.manifest.v1+json")  # that of a blob is not read
        self.send_header("Content-Length", file.stat().st_size)
        self.send_header("Docker-Content-Digest", file.name)
        self.end_headers()
        return file

    def do_GET(self):
        if file := self.do_HEAD():
            with file.open("rb") as opened:
                shutil.copyfileobj(opened, self.wfile)

    def log_message(self, *_):
        pass
