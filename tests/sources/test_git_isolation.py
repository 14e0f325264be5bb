"""`suite:webnn` must use the user's git configuration only to access the repository."""

import http.server
import os
import shutil
import subprocess
import threading

import pytest

from onnx_cases import cache
from onnx_cases.errors import InvalidTestError
from onnx_cases.sources.suite_cache import ensure_cached

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
CONTENT = b"$Id$\nsecond line\n"


@pytest.fixture(autouse=True)
def user_config(tmp_path, monkeypatch):
    """The user's global git configuration, which is empty at first."""
    for name in list(os.environ):
        if name.startswith("GIT_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    (path := tmp_path / "gitconfig").touch()
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    monkeypatch.setenv(cache.DIRECTORY_VARIABLE, str(tmp_path / "cache"))
    return path


def create_repository(directory, object_format="sha1"):
    (directory / "webnn").mkdir(parents=True)
    (directory / "webnn/notes.md").write_bytes(CONTENT)
    identity = "-c", "user.name=a", "-c", "user.email=a@example.invalid"
    for command in f"init --object-format={object_format}", "add .", "commit -m tests":
        subprocess.check_output(["git", *identity, *command.split()], cwd=directory)
    return directory


def fetch_notes(repository):
    return (ensure_cached(f"suite:webnn,repo={repository}")[1].directory / "notes.md").read_bytes()


def snapshot_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "setting",
    [
        "GIT_CONFIG={}/.git/config", "GIT_DIR={}/.git", "GIT_COMMON_DIR={}/.git",
        "GIT_WORK_TREE={}", "GIT_INDEX_FILE={}/.git/index", "GIT_SHALLOW_FILE={}/.git/shallow",
        "GIT_OBJECT_DIRECTORY={}/.git/objects", "GIT_QUARANTINE_PATH={}", "GIT_NAMESPACE=other",
        "GIT_DEFAULT_HASH=sha256", "GIT_NO_LAZY_FETCH=1", "GIT_ICASE_PATHSPECS=1",
    ],
)  # fmt: skip
def test_a_variable_neither_breaks_the_fetch_nor_changes_user_files(setting, tmp_path, monkeypatch):
    remote, user_repository = (create_repository(tmp_path / "remote"), create_repository(tmp_path / "own"))
    snapshot = snapshot_files(user_repository)
    monkeypatch.setenv(*setting.format(user_repository).split("=", 1))
    assert fetch_notes(remote) == CONTENT
    assert snapshot_files(user_repository) == snapshot


def test_the_configuration_changes_no_byte_and_runs_no_hook(user_config, tmp_path):
    remote, marker = create_repository(tmp_path / "remote"), tmp_path / "marker"
    (tmp_path / "attributes").write_text("* text eol=crlf ident filter=upper")
    (hook := tmp_path / "template/hooks/post-checkout").parent.mkdir(parents=True)
    hook.write_text(f"#!/bin/sh\ntouch {marker}")
    hook.chmod(0o755)
    user_config.write_text(f"""
        [core]
        autocrlf = true
        attributesFile = {tmp_path}/attributes
        hooksPath = {hook.parent}
        [init]
        templateDir = {tmp_path}/template
        defaultObjectFormat = sha256
        [filter "upper"]
        smudge = tr a-z A-Z
        [remote "origin"]
        url = {tmp_path}/missing
    """)
    assert fetch_notes(remote) == CONTENT
    assert not marker.exists()


def test_a_sha256_repository_is_fetched(tmp_path):
    assert fetch_notes(create_repository(tmp_path / "remote", "sha256")) == CONTENT


def test_a_repository_that_contains_the_cache_is_ignored(tmp_path, monkeypatch):
    remote, user_repository = (create_repository(tmp_path / "remote"), create_repository(tmp_path / "own"))
    with open(user_repository / ".git/config", "a") as config:
        config.write(f'[url "{tmp_path}/missing"]\ninsteadOf = {remote.as_uri()}\n')
    monkeypatch.setenv(cache.DIRECTORY_VARIABLE, str(user_repository / "cache"))
    assert fetch_notes(remote) == CONTENT


@pytest.mark.parametrize("is_in_environment", [False, True])
def test_url_rewriting_applies(is_in_environment, user_config, tmp_path, monkeypatch):
    mirror, original = create_repository(tmp_path / "mirror").as_uri(), tmp_path / "missing"
    if is_in_environment:
        monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
        monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{mirror}.insteadOf")
        monkeypatch.setenv("GIT_CONFIG_VALUE_0", original.as_uri())
    else:
        user_config.write_text(f'[url "{mirror}"]\ninsteadOf = {original.as_uri()}\n')
    assert fetch_notes(original) == CONTENT


@pytest.mark.parametrize("is_in_environment", [False, True])
def test_the_proxy_applies(is_in_environment, user_config, monkeypatch):
    """One mock server is both origin and proxy. Only a proxy is sent an absolute URL."""
    request_paths = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            request_paths.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "http")
        if is_in_environment:
            monkeypatch.setenv("http_proxy", address)
        else:
            user_config.write_text(f"[http]\nproxy = {address}\n")
        with pytest.raises(InvalidTestError, match="not found"):
            fetch_notes(f"{address}/wpt")
        server.shutdown()
    assert request_paths[0].startswith(f"{address}/wpt/")
