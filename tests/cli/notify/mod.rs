//! What receivers are told.

mod delivery;
mod hook;
mod secrets;

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use self::hook::{Hook, SECRET, kinds};
use crate::harness::Project;
use crate::{ASK_OVER_100, DESK, Desk};

/// The table of a receiver whose secret any process can read. `more` continues it.
fn receiver(name: &str, url: &str, more: &str) -> String {
    let (start, end) = SECRET.split_at(12);
    let secret = format!("{{ command = ['printf', '%s%s', '{start}', '{end}'] }}");
    format!("\n[notify.{name}]\nurl = '{url}'\nsecret = {secret}\n{more}\n")
}

fn desk_with(tables: &str) -> Desk {
    Desk::new(&format!("name = 'desk'\n{DESK}{tables}"), ASK_OVER_100)
}

#[test]
fn a_hold_its_outcome_and_a_stasis_are_sent_signed_with_a_link_and_no_arguments() {
    let hook = Hook::new();
    let desk = desk_with(&receiver("ops", &hook.url, ""));
    let id = desk.held(json!({ "amount": 500, "to": "canary" }));
    assert_eq!(desk.held(json!({ "amount": 500, "to": "canary" })), id);
    desk.project.ok(&["approve", &id, "--yes"]);
    let worker = desk.worker("billing");
    let order = worker.next();
    assert_eq!(worker.report(&order, "done", json!("canary")), 200);
    desk.project.ok(&["stasis", "enter", "--target", "mail", "--note", "odd"]);
    desk.project.ok(&["stasis", "exit", "--yes"]);

    let posts = hook.until_kind("stasis.exited");
    assert_eq!(kinds(&posts), ["hold.opened", "outcome.done", "stasis.entered", "stasis.exited"]);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    for post in &posts {
        assert!(post.is_signed() && !post.text.contains("canary"), "{post:?}");
        assert!(now.abs_diff(post.headers["webhook-timestamp"].parse().unwrap()) < 120);
        assert_eq!(posts.iter().filter(|other| other.id() == post.id()).count(), 1);
    }
    let [hold, outcome, entered, exited] = [0, 1, 2, 3].map(|at| &posts[at].body["data"]);
    let records = format!("{}/console/records", desk.server.url.replace("127.0.0.1", "localhost"));
    assert_eq!(
        json!([hold["link"], hold["project"], hold["agent"], hold["target"], hold["operation"]]),
        json!([format!("{records}/{id}"), "desk", "bot", "billing", "refund"])
    );
    assert_eq!(outcome["link"], format!("{records}/{}", order["id"]));
    assert_eq!(
        json!([entered["target"], entered["note"], exited["target"], exited["stasis"]]),
        json!(["mail", "odd", "mail", entered["record"]])
    );
    desk.project.verified(&[]);
}

#[test]
fn routine_outcomes_are_sent_only_on_request_and_those_of_reads_never() {
    let (usual, every) = (Hook::new(), Hook::new());
    let desk = desk_with(
        &(receiver("usual", &usual.url, "")
            + &receiver("every", &every.url, "events = ['every_outcome']\n[memory.notes]")),
    );
    let worker = desk.worker("billing");
    desk.held(json!({ "amount": 500 }));
    desk.server.propose(&desk.token, "notes", "write", json!({ "name": "a", "content": 1 }));
    for (operation, outcome) in [("look", "failed"), ("refund", "done"), ("refund", "failed")] {
        desk.server.propose(&desk.token, "billing", operation, json!({}));
        assert_eq!(worker.report(&worker.next(), outcome, json!(null)), 200);
    }
    let is_last = |post: &hook::Post| {
        post.body["type"] == "outcome.failed" && post.body["data"]["operation"] == "refund"
    };
    assert_eq!(kinds(&usual.until(is_last)), ["hold.opened", "outcome.failed"]);
    assert_eq!(kinds(&every.until(is_last)), ["outcome.done", "outcome.done", "outcome.failed"]);
}

#[test]
fn an_outcome_that_never_comes_is_sent_as_unknown_and_then_as_it_was_resolved() {
    let hook = Hook::new();
    let slow = "[adapter.slow]\nlease = '300ms'\noperations.pay = { harm = 'restorable' }";
    let desk = desk_with(&(slow.to_owned() + &receiver("ops", &hook.url, "")));
    let id = desk.server.propose(&desk.token, "slow", "pay", json!({}))["decision"].take();
    desk.worker("slow").next();
    assert_eq!(hook.until_kind("outcome.unknown")[0].body["data"]["decision"], id);
    desk.project.ok(&["resolve", &id.to_string(), "done", "--yes"]);
    assert_eq!(kinds(&hook.until_kind("outcome.done")), ["outcome.unknown", "outcome.done"]);
}

#[test]
fn arguments_are_sent_on_request_and_the_link_is_the_ratified_console() {
    let hook = Hook::new();
    let console = "[console]\nurl = 'https://localhost:8443'";
    let desk = desk_with(&(receiver("ops", &hook.url, "arguments = true") + console));
    let id = desk.held(json!({ "amount": 500, "to": "é" }));
    desk.held(json!({ "amount": 500, "to": "x".repeat(20_000) }));
    let posts = hook.until_count(2);
    let [small, large] = [0, 1].map(|at| &posts[at].body["data"]);
    assert_eq!(small["arguments"], json!({ "amount": 500, "to": "é" }));
    assert_eq!(small["link"], format!("https://localhost:8443/console/records/{id}"));
    assert_eq!((large.get("arguments"), &large["arguments_omitted"]), (None, &json!("too large")));
    assert!(posts[0].is_signed());
}

#[test]
fn in_slack_an_agents_text_stays_text() {
    let hook = Hook::new();
    let markup = "<!channel> @here `*b*` <http://localhost|x> & www.localhost\u{202e}";
    let odd = "[adapter.odd.operations.'`<!here> @all a.b']\nharm = 'restorable'";
    let desk =
        desk_with(&(receiver("chat", &hook.url, "format = 'slack'\narguments = true") + odd));
    let args = json!({ "amount": 500, "a": markup, "z": "<".repeat(4_000) });
    let reply = desk.server.propose(&desk.token, "odd", "`<!here> @all a.b", args);
    let (id, body) = (&reply["pending"], &hook.until_count(1)[0].body);
    let link =
        format!("{}/console/records/{id}", desk.server.url.replace("127.0.0.1", "localhost"));
    let headline = format!(
        "`desk`: Decision {id}, `odd` `???here? ?all a․b`, is held (needs_approval) <{link}|Open>"
    );
    assert_eq!(
        json!([body["text"], body["blocks"][0]["text"]["text"]]),
        json!([headline, headline])
    );
    let details = &body["blocks"].as_array().unwrap()[1..];
    for text in details.iter().map(|block| &block["text"]) {
        let shown = text["text"].as_str().unwrap();
        assert_eq!(text["type"], "plain_text");
        assert!(!shown.contains(['<', '>', '\u{202e}']) && shown.chars().count() <= 3_000);
    }
    let arguments = details[1]["text"]["text"].as_str().unwrap();
    assert!(arguments.contains("&lt;!channel&gt; @here") && arguments.ends_with("(cut short)"));
}

#[test]
fn a_receiver_has_no_force_until_it_is_ratified_and_hears_nothing_from_before() {
    let (first, second, desk) = (Hook::new(), Hook::new(), desk_with(""));
    let (project, plain) = (&desk.project, desk.project.read("lychgate.toml"));
    let hold = |amount: u64| desk.held(json!({ "amount": amount }));
    let heard = |hook: &Hook, count| {
        Vec::from_iter(hook.until_count(count).iter().map(|p| p.body["data"]["record"].to_string()))
    };
    project.write("lychgate.toml", &(plain.clone() + &receiver("ops", &first.url, "")));
    hold(101);
    assert!(project.fails(&["notify", "test", "ops"]).contains("no receiver `ops` is ratified"));
    let shown = project.ok(&["ratify", "--yes"]);
    assert!(shown.contains("notify ops") && shown.contains(&first.url), "{shown}");
    let ratified = hold(102);
    project.write("lychgate.toml", &(plain.clone() + &receiver("ops", &second.url, "")));
    let edited = hold(103);
    assert_eq!(heard(&first, 2), [ratified, edited]);

    project.ok(&["ratify", "--yes"]);
    let moved = hold(104);
    heard(&second, 1);
    for config in [plain.clone(), plain + &receiver("ops", &second.url, "")] {
        project.write("lychgate.toml", &config);
        project.ok(&["ratify", "--yes"]);
        if !config.contains("notify") {
            hold(105);
        }
    }
    let back = hold(107);
    assert_eq!((heard(&second, 2), first.posts().len()), (vec![moved, back], 2));
}

#[test]
fn a_bad_table_is_an_error_that_names_its_line_and_cause() {
    let (url, secret) = ("url = 'http://localhost:1'", "secret = { env = 'A' }");
    let project = Project::empty();
    for (table, cause) in [
        (url.into(), "1: `ops` has no `secret`"),
        (secret.into(), "1: missing key `url`"),
        (format!("{secret}\nurl = 'localhost'"), "does not start with https://"),
        (format!("{secret}\nurl = '*'"), "it has a `*`"),
        (format!("{secret}\nurl = '${{HOOK}}'"), "it has a variable"),
        (format!("{secret}\nurl = 'http://a:b@localhost'"), "a user, a password"),
        (format!("{secret}\nurl = {{ evn = 'A' }}"), "3: this is not a `url`"),
        (format!("{url}\nsecret = {{ env = 'A', file = 'b' }}"), "`secret` needs one source"),
        (format!("{url}\n{secret}\nevents = []"), "has no `events`"),
        (format!("{url}\n{secret}\nevents = ['holds']"), "4: unknown variant `holds`"),
        (format!("{url}\n{secret}\nargument = true"), "4: unknown key `argument`"),
        (format!("{url}\n{secret}\naddresses = ['near']"), "`near` is not an address"),
    ] {
        project.write("lychgate.toml", &format!("[notify.ops]\n{table}"));
        let error = project.fails(&["policy", "check"]);
        assert!(error.contains(cause), "{table}: {error}");
    }
}
