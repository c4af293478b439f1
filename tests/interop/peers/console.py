"""`console.py CASE BINARY GATE`: people use the console, in the project's folder."""

import itertools
import json
import os
import sys
from pathlib import Path

from browser import chromium
from console_scene import Agent, Person, effects, fill, invite, lychgate
from playwright.sync_api import expect

PAGES = ["", "/timeline", "/refusals", "/overview"]
MARK = "\"'><img src=x onerror=alert(1)><marquee>m</marquee></pre><script>alert(1)</script>"


def approving(browser):
    agent, ann = Agent(), Person(browser).join("ann", "--role", "approver", "--target", "billing")
    ann.sees("Nothing is waiting")
    assert agent.refund(500) == "hold:needs_approval"
    for shown in ["create_refund", "500", "a refund of over 100", "delivered"]:
        ann.sees(shown)
    ann.press("Approve once")
    ann.press("Cancel")
    assert (agent.refund(500), effects("create_refund")) == ("hold:needs_approval", 0)
    ann.sign("Approve once", "Approved. It goes ahead once.")
    assert (agent.refund(500), effects("create_refund")) == ("allow:approved", 1)
    ann.sees("Nothing is waiting")

    ann.press("Sign out")
    ann.sees("Nothing here can be read")
    ann.press("Sign in with a passkey")
    assert agent.refund(501) == "hold:needs_approval"
    ann.unfold("Reject")
    ann.page.get_by_label("Tell the agent why").fill("Offer a voucher")
    ann.page.keyboard.press("Enter")
    expect(ann.page.locator("#confirm-text")).to_contain_text("Offer a voucher")
    for key in ["Tab", "Tab", "Enter"]:
        ann.page.keyboard.press(key)
    ann.sees("Rejected.")
    assert agent.refund(501).startswith("hold") and "Offer a voucher" in agent.reply["next"]
    lychgate("reject", str(agent.reply["pending"]))
    ann.open()

    assert agent.call("send_mail", to="a@example.com") == "hold:needs_approval"
    ann.unfold("Grant")
    for label, value in [("Calls in all", "2"), ("Only if", "to"), ("Matches", "*@example.com")]:
        ann.page.get_by_label(label).fill(value)
    ann.sign("Grant like calls", "Approved.")
    verdicts = [
        agent.call("send_mail", to=to).split(":")[0]
        for to in ["a@example.com", "b@example.net", "b@example.com", "c@example.com"]
    ]
    assert verdicts == ["allow", "hold", "allow", "hold"], verdicts
    assert (effects("create_refund"), effects("send_mail")) == (1, 2)

    lychgate("people", "remove", "ann", "--yes")
    ann.open()
    ann.sees("Nothing is waiting")
    assert ann.records() == []
    return [ann]


def refusing(browser):
    own, other = Agent("c-42"), Agent("c-7")
    link = invite("c-42", "--role", "bearer")
    bearer, latecomer = Person(browser), Person(browser)
    assert [own.refund(10), other.refund(11)] == ["allow:policy"] * 2
    bearer.page.goto(link)
    bearer.press("Create my passkey")
    bearer.sees("amount: 10")
    latecomer.page.goto(link)
    latecomer.sees("invitation")
    expect(latecomer.page.get_by_role("alert")).not_to_be_empty()
    assert latecomer.open() == 401
    assert bearer.records() == [f"/records/{own.reply['decision']}"]
    decisions = [f"/records/{agent.reply['decision']}" for agent in (own, other)]
    paths = [*decisions, f"{decisions[0]}/evidence", "/records/0", "/evidence"]
    assert [bearer.open(path) for path in paths] == [200, 404, 404, 404, 404]
    own.call("read_ticket")
    assert own.refund(500) == "hold:needs_approval"
    bearer.open(f"/records/{own.reply['decision']}")
    for hidden in ["delivered", "over 100", "untrusted"]:
        expect(bearer.page.locator("main")).not_to_contain_text(hidden)
    for text, found in [("a-1017", 2), ("delivered", 0), ("over 100", 0)]:
        bearer.open(f"/timeline?q={text}")
        expect(bearer.page.locator("#rows li")).to_have_count(found)

    bearer.open("/refusals")
    bearer.page.locator("[name=surface]").select_option("billing/create_refund")
    bearer.sign("Refuse…", "Refused.")
    assert [own.refund(12), other.refund(12)] == ["hold:refused", "allow:policy"]
    assert effects("create_refund") == 3
    with bearer.page.expect_download() as receipt:
        bearer.page.get_by_role("link", name="receipt").click()
    lychgate("verify", receipt.value.path(), "--root", lychgate("root"))
    bearer.sign("Withdraw…", "Withdrawn.")
    assert own.refund(13) == "allow:policy"

    lychgate("key", "new", "../other")
    lychgate("key", "recover", "c-42", "--public-key", "../other.pub", "--yes")
    bearer.open()
    bearer.sign("Stop it…", "Your key stays.")
    expect(bearer.page.locator("main")).not_to_contain_text("being replaced")
    lychgate("people", "remove", "c-42", "--yes")
    assert (bearer.records(), bearer.open(decisions[0])) == ([], 404)
    bearer.open("/refusals")
    bearer.page.locator("[name=surface]").select_option("billing")
    bearer.sign("Refuse…", "Refused.")
    assert own.refund(14) == "hold:refused"
    return [bearer, latecomer]


def stopping(browser):
    agent, ann = Agent(), Person(browser).join("ann", "--role", "approver")
    for ratifier in [Person(browser).join("--me"), Person(browser).enter()]:
        ann.open("/overview")
        ann.sign("Enter stasis…", "Stasis is in force.")
        expect(ann.page.get_by_role("button", name="End stasis…")).to_have_count(0)
        assert agent.call("get_order").endswith(":stasis")
        ratifier.open("/overview")
        ratifier.sign("End stasis…", "That stasis has ended.")
        assert agent.call("get_order") == "allow:policy"
        with ratifier.page.expect_download() as export:
            ratifier.open("/timeline")
            ratifier.page.get_by_role("link", name="Download all evidence").click()
        lychgate("verify", export.value.path(), "--root", lychgate("root"))
    return [ann, ratifier]


def markup(browser):
    fill(MARK)
    founder = Person(browser).enter()
    founder.open("/overview")
    founder.page.get_by_label("Why").fill(MARK)
    founder.sign("Enter stasis…", "Stasis is in force.")
    lychgate("export", "-o", "../export.jsonl")
    auditor = Person(browser).enter("--export", "../export.jsonl", "--root", lychgate("root"))
    auditor.sees("Supported.")
    for person in [founder, auditor]:
        showing = 0
        for path in [*PAGES, f"/timeline?q={MARK}&agent={MARK}", *person.records()]:
            assert person.open(path) == 200, path
            expect(person.page.locator("marquee, main script, main img")).to_have_count(0)
            showing += "<img src=x onerror=alert(1)><marquee>" in person.page.inner_text("main")
        assert showing >= 12, showing
    for path in PAGES:
        auditor.open(path)
        expect(auditor.page.locator("form.act, a[download]")).to_have_count(0)
    return [founder, auditor]


def look(person, name):
    page, axe = person.page, Path(os.environ["AXE"]).read_text()
    page.evaluate(f"() => {{ {axe} }}")
    for width, scheme in itertools.product([1180, 375], ["light", "dark"]):
        page.set_viewport_size({"width": width, "height": 760})
        page.emulate_media(color_scheme=scheme)
        if "SCREENSHOTS" in os.environ:
            path = f"{os.environ['SCREENSHOTS']}/{name}-{width}-{scheme}.png"
            page.screenshot(path=path, full_page=name != "confirm")
        found = page.evaluate("async () => (await axe.run({ preload: false })).violations")
        found = [(one["id"], [node["html"] for node in one["nodes"]]) for one in found]
        assert not found, (name, width, scheme, found)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, (name, width)


def looks(browser):
    founder, bearer = Person(browser).enter(), Person(browser)
    bearer.open()
    look(bearer, "sign-in")
    bearer.page.goto(invite("c-42", "--role", "bearer"))
    bearer.sees("You are invited")
    look(bearer, "join")
    bearer.press("Create my passkey")
    bearer.sees("Nothing has been done")
    look(bearer, "bearer-empty")
    for state in ["empty", "full"]:
        for path in PAGES:
            founder.open(path)
            look(founder, f"{path[1:] or 'inbox'}-{state}")
        if state == "empty":
            fill()
    bearer.open("/refusals")
    look(bearer, "bearer-full")
    seen = set()
    for line in map(json.loads, lychgate("log", "--json").splitlines()):
        kind = "-".join(line.get(key) or "" for key in ["type", "operation", "verdict"])
        if kind not in seen:
            seen.add(kind)
            founder.open(f"/records/{line['id']}")
            look(founder, f"record-{kind}")
    founder.open()
    founder.page.locator("summary", has_text="Grant").first.click()
    look(founder, "grant")
    founder.page.get_by_role("button", name="Approve once").first.click()
    expect(founder.page.get_by_role("dialog")).to_be_visible()
    look(founder, "confirm")
    founder.open("/records/999999")
    look(founder, "missing")
    lychgate("stasis", "enter")
    lychgate("key", "new", "../other")
    lychgate("key", "recover", "c-42", "--public-key", "../other.pub", "--yes")
    bearer.open()
    look(bearer, "banners")
    lychgate("export", "-o", "../export.jsonl")
    auditor = Person(browser).enter("--export", "../export.jsonl", "--root", lychgate("root"))
    for path in PAGES[1:]:
        auditor.open(path)
        look(auditor, f"export-{path[1:]}")
    return [founder, bearer]


with chromium() as running:
    for person in globals()[sys.argv[1]](running):
        assert not person.problems, person.problems
print("passed")
