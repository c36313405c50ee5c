"""Usage: add_layer.py STORAGE REPOSITORY MEGABYTES

Adds a layer of random bytes to the image REPOSITORY:1, directly in a registry's storage folder.
"""

import hashlib
import io
import json
import os
import sys
import tarfile
from pathlib import Path
from typing import Any


class Repository:
    def __init__(self, storage: Path, name: str) -> None:
        self.storage = storage
        self.folder = storage / "repositories" / name

    def blob_path(self, digest: str) -> Path:
        checksum = digest.removeprefix("sha256:")
        return self.storage / "blobs/sha256" / checksum[:2] / checksum / "data"

    def read(self, digest: str) -> Any:
        return json.loads(self.blob_path(digest).read_bytes())

    def add(self, content: bytes, links: str) -> dict[str, Any]:
        """Stores a blob, lists it in this folder of the repository, and returns its digest and size."""
        checksum = hashlib.sha256(content).hexdigest()
        digest = f"sha256:{checksum}"
        link = self.folder / links / "sha256" / checksum / "link"
        for path, data in [(self.blob_path(digest), content), (link, digest.encode())]:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        return {"digest": digest, "size": len(content)}


def random_layer(size: int) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as layer:
        member = tarfile.TarInfo("weights")
        member.size = size
        layer.addfile(member, io.BytesIO(os.urandom(size)))
    return archive.getvalue()


def add_layer(repository: Repository, size: int) -> None:
    tag = repository.folder / "_manifests/tags/1/current/link"
    manifest = repository.read(tag.read_text())
    config = repository.read(manifest["config"]["digest"])
    layer = repository.add(random_layer(size), "_layers")
    config["rootfs"]["diff_ids"].append(layer["digest"])
    manifest["layers"].append(manifest["layers"][-1] | layer)
    manifest["config"] |= repository.add(json.dumps(config).encode(), "_layers")
    tag.write_text(repository.add(json.dumps(manifest).encode(), "_manifests/revisions")["digest"])


if __name__ == "__main__":
    add_layer(Repository(Path(sys.argv[1]), sys.argv[2]), int(sys.argv[3]) << 20)
