"""Headless Chromium, found on PATH, which can reach nothing but loopback."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "there is no chromium on PATH"
    with sync_playwright() as playwright:
        flags = [ONLY_LOOPBACK, "--no-proxy-server", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=program, args=flags)
