"""`suite:webnn`: the `webnn/` directory of web-platform-tests, by a sparse, shallow git fetch."""

import functools
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from onnx_cases import cache
from onnx_cases.cache import BuildPlan
from onnx_cases.errors import InvalidTestError

UPSTREAM_URL = "https://github.com/web-platform-tests/wpt"
_DIRECTORY = "webnn"
# Neither may start with a dash, or be one of the forms in which git runs a program (`ext::`).
_REF = re.compile(r"\w[\w./-]*")
_REPO_URL = re.compile(r"(?:(?:https?|git|ssh)://\w|file:///|\w[\w.-]*@\w[\w.-]*:[\w/~])[^\0-\x20]*")
_CREDENTIALS = re.compile(r"https?://[^/]*@|\w+://[^/]*:[^/]*@")
# Of git's variables, only those for the transport, credentials and the user's configuration are
# inherited. Others can redirect writes to the user's files, or change what a command does.
_INHERITED_VARIABLE = re.compile(
    r"(?!GIT_).*|GIT_(SSH|SSL_|PROXY_|HTTP_|CURL_)\w*|GIT_\w*(USER|PASS|TOKEN|CRED)\w*"
    r"|GIT_(EXEC_PATH|ALLOW_PROTOCOL)"
    r"|GIT_CONFIG_(GLOBAL|SYSTEM|NOSYSTEM|PARAMETERS|COUNT|KEY_\d+|VALUE_\d+)"
)
# Not `origin`, for which the user's configuration may have a URL or a refspec.
_REMOTE = "onnx-crosscheck"
# These override every other attributes file, so that files are checked out byte for byte.
_ATTRIBUTES = "* -text -filter -ident !eol !working-tree-encoding\n"
_SHA256_LENGTH = 64
_SETTINGS = {
    "core.sparseCheckout": "true",
    "core.sparseCheckoutCone": "false",
    "core.symlinks": "false",
    "core.longpaths": "true",
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "maintenance.auto": "false",
    "gc.auto": "0",
    "submodule.recurse": "false",
    "fetch.recurseSubmodules": "false",
    # Abort a connection that has stalled for a minute.
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "60",
}
_LOCAL_UPLOAD_PACK = "git -c uploadpack.allowFilter=true upload-pack"
_FALLBACK_HINT = f"or give the path of a copy of {_DIRECTORY}/ from {UPSTREAM_URL} in place of the suite"


def make_plan(options: dict[str, str]) -> BuildPlan:
    """Validate the `repo` and `ref` in `options`, and return the plan for fetching them."""
    repo = _to_repo_url(options.get("repo", UPSTREAM_URL))
    ref = options.get("ref", "HEAD")
    if not _REF.fullmatch(ref):
        raise InvalidTestError("ref must be the name of a branch or a tag, or a full commit id")
    return BuildPlan("webnn", f"{repo} {ref}", functools.partial(_fetch_suite, repo, ref))


def _to_repo_url(repo: str) -> str:
    if _CREDENTIALS.match(repo):
        raise InvalidTestError("repo is written into reports, so use git's credential helper for passwords")
    # Anything else is a directory. As a URL it cannot be parsed as an option, and --depth applies.
    return repo if _REPO_URL.fullmatch(repo) else Path(os.path.abspath(repo)).as_uri()


def _fetch_suite(repo: str, ref: str, directory: Path) -> str:
    if not shutil.which("git"):
        raise InvalidTestError(f"it is fetched with git, which is not on PATH. Install git, {_FALLBACK_HINT}")
    with tempfile.TemporaryDirectory(dir=directory) as work_tree:
        run_git = functools.partial(_run_git, work_tree)
        cache.print_progress(f"step 1 of 2: fetching the list of files at {ref} from {repo}")
        # A fetch fails unless both repositories have the same object format.
        object_id = run_git("ls-remote", "--heads", "--", repo).partition("\t")[0]
        object_format = "sha256" if len(object_id) == _SHA256_LENGTH else "sha1"
        run_git("init", "--quiet", "--template=", f"--object-format={object_format}")
        run_git("remote", "add", "--", _REMOTE, repo)
        if repo.startswith("file:"):
            # By default, a local repository would send the files of every directory.
            run_git("config", f"remote.{_REMOTE}.uploadpack", _LOCAL_UPLOAD_PACK)
        info_directory = Path(work_tree, ".git", "info")
        info_directory.mkdir(exist_ok=True)
        (info_directory / "sparse-checkout").write_bytes(f"/{_DIRECTORY}/\n".encode())
        (info_directory / "attributes").write_bytes(_ATTRIBUTES.encode())
        run_git("fetch", "--quiet", "--depth=1", "--filter=blob:none", "--no-tags", "--", _REMOTE, ref)
        commit = run_git("rev-parse", "FETCH_HEAD^{commit}")
        if not run_git("ls-tree", "-d", commit, _DIRECTORY):
            raise InvalidTestError(f"{repo} has no directory {_DIRECTORY}/ at {ref}")
        cache.print_progress(f"step 2 of 2: fetching {_DIRECTORY}/ of commit {commit}")
        run_git("checkout", "--quiet", "--detach", commit)
        for path in list(Path(work_tree, _DIRECTORY).iterdir()):
            path.rename(directory / path.name)
    return f"commit {commit}"


def _run_git(directory: str, command: str, *arguments: str) -> str:
    inherited_variables = {key: v for key, v in os.environ.items() if _INHERITED_VARIABLE.fullmatch(key)}
    # Without these, git would find a repository that encloses the cache.
    repository_variables = {"GIT_DIR": os.path.join(directory, ".git"), "GIT_WORK_TREE": directory}
    settings = [argument for item in _SETTINGS.items() for argument in ("-c", "=".join(item))]
    process = subprocess.run(
        ["git", *settings, command, *arguments],
        cwd=directory,
        env=inherited_variables | repository_variables | {"GIT_TERMINAL_PROMPT": "0"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if process.returncode:
        stderr = " ".join(process.stderr.split())[:400]
        raise InvalidTestError(
            f"git {command} failed ({stderr}). Check the network, repo= and ref= "
            f"(a commit needs its full id), {_FALLBACK_HINT}"
        )
    return process.stdout.strip()
