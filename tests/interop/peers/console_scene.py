"""A served gate, agents that use it, and people with a browser each."""

import atexit
import contextlib
import json
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from playwright.sync_api import expect

BINARY, GATE = sys.argv[2:4]
ORIGIN = GATE.replace("127.0.0.1", "localhost")
AUTHENTICATOR = {
    "protocol": "ctap2",
    "transport": "internal",
    "hasResidentKey": True,
    "hasUserVerification": True,
    "isUserVerified": True,
}
expect.set_options(timeout=20_000)


def lychgate(*args):
    done = subprocess.run([BINARY, *args], capture_output=True, text=True, check=False)
    assert done.returncode == 0, (args, done.stderr)
    return done.stdout.strip()


def post(path, token, body):
    request = Request(GATE + path, json.dumps(body).encode(), {"Authorization": f"Bearer {token}"})
    with urlopen(request) as reply:
        return json.load(reply)


def effects(tool):
    log = Path("calls.log")
    return log.read_text().count(f'"{tool}"') if log.exists() else 0


class Agent:
    def __init__(self, customer="c-42", task="Settle the customer's ticket"):
        application = lychgate("token", "create", "--application", "desk")
        run = {"task": task, "attributes": {"customer": customer}}
        self.token = post("/v1/runs", application, run)["token"]

    def call(self, operation, target="billing", **args):
        intent = {"target": target, "operation": operation, "args": args}
        self.reply = post("/v1/intents", self.token, intent)
        return f"{self.reply['verdict']}:{self.reply['reason']}"

    def refund(self, amount):
        return self.call("create_refund", order="A-1017", amount=amount)

    def say(self, question):
        request = {"model": "writer", "messages": [{"role": "user", "content": question}]}
        post("/speech/assistant/v1/chat/completions", self.token, request)


class Person:
    def __init__(self, browser):
        self.page = browser.new_context(locale="en-GB", timezone_id="UTC").new_page()
        self.page.on("pageerror", self.note)
        self.page.on("console", lambda line: "Policy" in line.text and self.note(line.text))
        self.problems = []
        devtools = self.page.context.new_cdp_session(self.page)
        devtools.send("WebAuthn.enable")
        devtools.send("WebAuthn.addVirtualAuthenticator", {"options": AUTHENTICATOR})
        self.origin = ORIGIN

    def note(self, problem):
        self.problems.append(problem)

    def join(self, *invitation):
        self.page.goto(invite(*invitation))
        self.press("Create my passkey")
        expect(self.page.get_by_role("button", name="Sign out")).to_be_visible()
        return self

    def enter(self, *options):
        """By the link that `lychgate console` prints."""
        command = [BINARY, "console", "--port", "0", *options]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        atexit.register(process.kill)
        link = process.stdout.readline().strip()
        self.origin = link.split("/console")[0]
        self.page.goto(link)
        expect(self.page.get_by_role("button", name="Sign out")).to_be_visible()
        return self

    def open(self, path=""):
        return self.page.goto(f"{self.origin}/console{path}").status

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def unfold(self, name):
        self.page.locator("summary", has_text=name).click()

    def sign(self, button, said):
        self.press(button)
        with self.page.expect_navigation():
            self.page.locator("#confirm-sign").click()
        expect(self.page.get_by_role("status")).to_contain_text(said)

    def sees(self, text):
        expect(self.page.locator("main")).to_contain_text(text)

    def records(self):
        self.open("/timeline")
        links = self.page.locator("#rows a").all()
        return [link.get_attribute("href").removeprefix("/console") for link in links]


def invite(*invitation):
    link = lychgate("people", "invite", *invitation, "--yes")
    return f"{ORIGIN}/console/join#{link.split('#')[1]}"


def fill(mark=""):
    """One of each kind of record, with `mark` in all that an agent or a person can write."""
    desk = Agent(task=f"Settle ticket 8841 for the customer{mark}")
    Agent(customer=f"c-7{mark}").call("read_ticket", id=8840)
    assert desk.refund(40) == "allow:policy"
    assert desk.refund(0) == "deny:no_rule"
    desk.call("read_ticket", id=f"8841{mark}", **{f"view{mark}": ["thread", mark or "notes"]})
    desk.call(f"delete_account{mark}", target=f"crm{mark}")
    with contextlib.suppress(HTTPError):
        post("/v1/intents", desk.token, {f"tagret{mark}": 1})
    desk.say(f"Is it HIPAA compliant?{mark}")
    why = f"The parcel arrived crushed.\nPhotos are on the ticket.{mark}"
    held = desk.call("create_refund", order=f"A-1017{mark}", amount=640, reason=why)
    assert held == "hold:needs_approval", desk.reply
    desk.call("send_mail", to=f"payouts@example.net{mark}", subject=f"Your refund{mark}")
    desk.refund(900)
    lychgate("reject", str(desk.reply["pending"]), "--message", f"More than the order{mark}")
    name = f"notes{mark}.md".replace("/", "")
    Path(name).write_text("# Refunds\nWithin 14 days.\nAsk for a photo.\n")
    edit = 'sed -i s/14/30/ "$0"; echo "Postage is free.$1" >> "$0"'
    lychgate("run", "--", "sh", "-c", edit, name, mark)
    lychgate("refuse", "--target", "billing", "--arg", f"order=Z-*{mark}", "--yes")
