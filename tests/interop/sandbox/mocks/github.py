"""GitHub, with one repository and one pull request."""

import gzip
import json
import subprocess
from pathlib import Path

REPOSITORY = "widget"
PULL_REQUEST = {
    "id": "PR_7",
    "number": 7,
    "title": "Oil the widget",
    "state": "OPEN",
    "body": "It squeaks.",
    "author": {"login": "ann"},
    "url": "https://github.com/acme/widget/pull/7",
}


def create_repository():
    run_git("init", "--initial-branch", "main", REPOSITORY)
    Path(REPOSITORY, "README").write_text("a widget\n")
    run_git("-C", REPOSITORY, "add", ".")
    author = ["-c", "user.name=Ann", "-c", "user.email=ann@example.com"]
    run_git("-C", REPOSITORY, *author, "commit", "--message", "Make a widget")


def git(request):
    """Git's smart protocol, version 2, for fetching only."""
    serve = ["upload-pack", "--stateless-rpc", REPOSITORY]
    match request.path.removeprefix(f"/acme/{REPOSITORY}.git"):
        case "/info/refs?service=git-upload-pack":
            references = run_git(*serve, "--advertise-refs")
            return "application/x-git-upload-pack-advertisement", references
        case "/git-upload-pack":
            is_packed = request.headers["Content-Encoding"] == "gzip"
            wanted = gzip.decompress(request.body) if is_packed else request.body
            return "application/x-git-upload-pack-result", run_git(*serve, given=wanted)


def api(request):
    if request.path == "/graphql":
        is_wanted = "query PullRequestByNumber" in json.loads(request.body)["query"]
        return {"data": {"repository": {"pullRequest": PULL_REQUEST}} if is_wanted else {}}


def run_git(*args, given=b""):
    command = ["env", "GIT_PROTOCOL=version=2", "git", *args]
    return subprocess.run(command, input=given, check=True, capture_output=True).stdout
