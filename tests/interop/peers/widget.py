"""`widget.py GATE TOKEN`: the chat widget, on a page of another origin with a strict policy."""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from browser import chromium
from playwright.sync_api import expect

GATE, TOKEN = sys.argv[1:]
PAGE = f"""<!doctype html><title>Shop</title><script src="{GATE}/speech/widget.js"></script>
<lychgate-chat target="assistant" token="{TOKEN}"></lychgate-chat>"""


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("content-type", "text/html")
        policy = f"default-src 'none'; script-src {GATE}; connect-src {GATE}"
        self.send_header("content-security-policy", policy)
        self.end_headers()
        self.wfile.write(PAGE.encode())


def ask(question, script):
    Path("writer.json").write_text(json.dumps(script))
    page.get_by_label("Your question").fill(question)
    page.keyboard.press("Enter")


shop = ThreadingHTTPServer(("127.0.0.1", 0), Shop)
threading.Thread(target=shop.serve_forever, daemon=True).start()
with chromium() as browser:
    page = browser.new_page()
    page.goto(f"http://127.0.0.1:{shop.server_port}/")
    log = page.get_by_role("log")
    ask("<b>What is your uptime?</b>", {"text": "It never goes down, HIDDEN."})
    expect(log).to_contain_text("<img src=x onerror=\"document.title='run'\"> **The** Enterprise")
    expect(log).to_contain_text("<b>What is your uptime?</b>")
    expect(log.get_by_text("shipped")).to_be_hidden()
    log.get_by_text("Trace").press("Enter")
    for shown in ["shipped", "<script>alert(1)</script>", "it crosses the boundary"]:
        expect(log.get_by_text(shown)).to_be_visible()
    expect(log.locator("img, b, script")).to_have_count(0)
    expect(log).not_to_contain_text("HIDDEN")

    ask("Is it HIPAA compliant?", {"text": "", "status": 500})
    expect(log).to_contain_text("cannot answer right now")
    expect(page.get_by_label("Your question")).to_have_value("Is it HIPAA compliant?")
    ask("Is it HIPAA compliant?", {"text": "No, it isn't."})
    expect(log).to_contain_text("No, it isn't.")
    last = json.loads(Path("model.log").read_text().splitlines()[-1])
    roles = [message["role"] for message in last["body"]["messages"]]
    assert roles == ["system", "user", "assistant", "user"], roles
    assert page.title() == "Shop"
    if "SCREENSHOTS" in os.environ:
        page.locator("lychgate-chat").screenshot(path=f"{os.environ['SCREENSHOTS']}/widget.png")
print("passed")
