"""Three package registries, each with one package. For npm and Python it is an MCP server."""

import base64
import gzip
import hashlib
import io
import json
import tarfile
import zipfile
from pathlib import Path

PROGRAMS = Path(__file__).parent.parent / "programs"
BINARY = "application/octet-stream"


def tarball(folder, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size, entry.mode = len(text.encode()), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return gzip.compress(packed.getvalue())


def wheel(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


MANIFEST = {"name": "@acme/notes", "version": "1.0.0", "bin": {"notes": "notes.cjs"}}
NPM_PACKAGE = tarball(
    "package",
    {
        "package.json": json.dumps(MANIFEST),
        "index.js": "exports.origin = 'from npm';",
        "notes.cjs": (PROGRAMS / "notes.cjs").read_text(),
    },
)

WHEEL_NAME = "acme_notes-1.0.0-py3-none-any.whl"
INFO = "acme_notes-1.0.0.dist-info"
WHEEL = wheel(
    {
        "acme_notes/__init__.py": "ORIGIN = 'from pip'",
        "acme_notes/notes.py": (PROGRAMS / "notes.py").read_text(),
        f"{INFO}/METADATA": "Metadata-Version: 2.1\nName: acme-notes\nVersion: 1.0.0\n",
        f"{INFO}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{INFO}/entry_points.txt": "[console_scripts]\nacme-notes = acme_notes.notes:main\n",
        f"{INFO}/RECORD": "",
    }
)

CRATE = tarball(
    "acme-notes-1.0.0",
    {
        "Cargo.toml": '[package]\nname = "acme-notes"\nversion = "1.0.0"\nedition = "2021"\n',
        "src/lib.rs": 'pub const ORIGIN: &str = "from cargo";',
    },
)


def npm(request):
    match request.path:
        # As on a real registry, the same path with a plain slash is not this package.
        case "/@acme%2fnotes" | "/@acme%2Fnotes":
            digest = base64.b64encode(hashlib.sha512(NPM_PACKAGE).digest()).decode()
            url = "https://npm.test/@acme/notes/-/notes-1.0.0.tgz"
            version = MANIFEST | {"dist": {"tarball": url, "integrity": f"sha512-{digest}"}}
            versions = {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
            return {"name": MANIFEST["name"]} | versions
        case "/@acme/notes/-/notes-1.0.0.tgz":
            return BINARY, NPM_PACKAGE
        case "/-/npm/v1/security/advisories/bulk":
            return {}


def python(request):
    if request.path == "/simple/acme-notes/":
        link = f"/files/{WHEEL_NAME}#sha256={hashlib.sha256(WHEEL).hexdigest()}"
        return "text/html", f'<!DOCTYPE html><a href="{link}">{WHEEL_NAME}</a>'.encode()
    if request.path == f"/files/{WHEEL_NAME}":
        return BINARY, WHEEL


def cargo(request):
    match request.path:
        case "/config.json":
            return {"dl": "https://cargo.test/files"}
        case "/ac/me/acme-notes":
            digest = hashlib.sha256(CRATE).hexdigest()
            release = {"name": "acme-notes", "vers": "1.0.0", "cksum": digest}
            return release | {"deps": [], "features": {}, "yanked": False}
        case "/files/acme-notes/1.0.0/download":
            return BINARY, CRATE
