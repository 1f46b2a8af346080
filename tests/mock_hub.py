"""A local mock of the Hub's HTTP API that supports creating repositories, committing and downloading."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


class MockHub(ThreadingHTTPServer):
    """The mock server, on a free loopback port.

    Attributes:
        address: The server's URL.
        repos: The files of each repository, as bytes by path. "org/name@v2" is the revision "v2" of "org/name".
        private: Whether each created repository is private.
        blobs: The uploaded LFS objects, by object id.
        token: If set, the token that downloads require.
        request_count: The number of GET and HEAD requests so far.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubRequestHandler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        self.private = {}
        self.blobs = {}
        self.token = None
        self.request_count = 0

    def add_repository(self, repo, directory):
        """Serve the files of `directory` as `repo`."""
        self.repos[repo] = {path.name: path.read_bytes() for path in Path(directory).iterdir()}

    def compute_commit_hash(self, repo):
        """Return a commit hash that changes with the files of `repo`."""
        return hashlib.sha1(repr(self.repos[repo]).encode()).hexdigest()


def build_hub_environment(hub):
    """Return the environment variables that make a subprocess use `hub`."""
    return {
        "HF_ENDPOINT": hub.address,
        "HF_TOKEN": "hf_test",
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }


class HubRequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def send_reply(self, body, status=200, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def read_body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def do_PUT(self):
        self.server.blobs[self.path[1:]] = self.read_body()
        self.send_reply({})

    def do_POST(self):
        body = self.read_body()
        path = urlsplit(self.path).path
        if path == "/api/repos/create":
            return self.create_repo(json.loads(body))
        if "/preupload/" in path:
            return self.send_upload_modes(json.loads(body)["files"])
        if path.endswith("/objects/batch"):
            return self.send_upload_urls(json.loads(body)["objects"])
        if match := re.fullmatch(r"/api/models/(.+)/branch/(.+)", path):
            return self.create_branch(*match.groups())
        if match := re.fullmatch(r"/api/(?:models|spaces)/(.+)/commit/(.+)", path):
            return self.create_commit(*match.groups(), operations=map(json.loads, body.splitlines()))
        return self.send_reply({}, 200 if path == "/api/validate-yaml" else 404)

    def create_repo(self, request):
        hub = self.server
        repo = f"{request['organization']}/{request['name']}"
        hub.repos.setdefault(repo, {})
        hub.private.setdefault(repo, request.get("private") or request.get("visibility") == "private")
        prefix = "spaces/" if request.get("type") == "space" else ""
        self.send_reply({"url": f"{hub.address}/{prefix}{repo}"})

    def send_upload_modes(self, files):
        entries = []
        for file in files:
            mode = "lfs" if file["path"].endswith(".safetensors") else "regular"
            entries.append({"path": file["path"], "uploadMode": mode, "shouldIgnore": False})
        self.send_reply({"files": entries})

    def send_upload_urls(self, lfs_objects):
        for lfs_object in lfs_objects:
            lfs_object["actions"] = {"upload": {"href": f"{self.server.address}/{lfs_object['oid']}"}}
        self.send_reply({"transfer": "basic", "objects": lfs_objects})

    def create_branch(self, repo, branch):
        repos = self.server.repos
        repos.setdefault(f"{repo}@{branch}", dict(repos[repo]))
        self.send_reply({})

    def create_commit(self, repo, branch, operations):
        hub = self.server
        repo_key = repo if branch == "main" else f"{repo}@{branch}"
        for operation in operations:
            if operation["key"] in ("file", "lfsFile"):
                file = operation["value"]
                content = hub.blobs[file["oid"]] if "oid" in file else base64.b64decode(file["content"])
                hub.repos[repo_key][file["path"]] = content
        commit = hub.compute_commit_hash(repo_key)
        self.send_reply({"commitOid": commit, "commitUrl": f"{hub.address}/{repo}/commit/{commit}"})

    def find_revision(self, repo, revision):
        """Return the key in `repos` for a branch or commit of `repo`, or None if there is none."""
        if revision in (None, "main"):
            return repo
        for repo_key in self.server.repos:
            name, _, branch = repo_key.partition("@")
            if name == repo and revision in (branch, self.server.compute_commit_hash(repo_key)):
                return repo_key
        return None

    def do_GET(self):
        hub = self.server
        hub.request_count += 1
        path = unquote(urlsplit(self.path).path)
        match = re.fullmatch(r"(?:/api/models|/api/spaces)?/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?", path)
        is_authorized = hub.token is None or self.headers["Authorization"] == f"Bearer {hub.token}"
        if not match or match[1] not in hub.repos or not is_authorized:
            return self.send_reply({}, 404, X_Error_Code="RepoNotFound")
        repo, action, revision, filename = match.groups()
        repo_key = self.find_revision(repo, revision)
        if repo_key is None:
            return self.send_reply({}, 404, X_Error_Code="RevisionNotFound")
        files = hub.repos[repo_key]
        commit = hub.compute_commit_hash(repo_key)
        if action in (None, "revision"):
            return self.send_reply({"id": repo_key, "sha": commit, "siblings": [{"rfilename": name} for name in files]})
        if action == "tree" and not filename:
            tree = [{"type": "file", "path": name, "size": len(data), "oid": commit} for name, data in files.items()]
            return self.send_reply(tree)
        if filename not in files:
            return self.send_reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        return self.send_reply(files[filename], ETag=hashlib.sha256(files[filename]).hexdigest(), X_Repo_Commit=commit)

    do_HEAD = do_GET
