use std::io::{Read, Write};

use serde_json::json;

use crate::harness::{eventually, ruling};
use crate::wire::{Wire, read_until};

pub const API: &str = "[http.api]\nurl = 'http://api.test'\nconnect = 'MOCK'\n";
pub const OPEN: &str = r#"allow contains "open" if true"#;
const JSON: &str = "content-type: application/json";

#[test]
fn policy_judges_and_the_target_gets_one_canonical_request() {
    let policy = r#"
        allow contains "open" if true
        deny contains "admin" if startswith(input.action.args.path, "/admin")
        deny contains "large" if input.action.args.body.amount in {9, "9"}
    "#;
    let wire = Wire::new(&format!("{API}harm = 'restorable'"), policy);
    assert_eq!(
        wire.result(
            &format!("POST http://api.test/x/../@a%2fb?q=1&q=2\n{JSON}"),
            r#"{"b": 1.0, "a": 2}"#
        ),
        "200"
    );
    let sent = wire.seen().pop().unwrap();
    assert!(
        sent.starts_with("POST /@a%2fb?q=1&q=2 HTTP/1.1\r\n")
            && sent.ends_with(r#"{"a":2,"b":1}"#)
            && sent.contains("host: api.test"),
        "{sent}"
    );
    let args = &wire.project.list(&["log", "--where", "target=api"])[0]["args"];
    assert_eq!((&args["path"], &args["query"]), (&json!("/@a%2Fb"), &json!({ "q": ["1", "2"] })));

    for (head, body, expected) in [
        ("GET http://api.test/x/%2e%2e//%61dmin", "", "deny:policy"),
        ("POST http://api.test/\ncontent-type: text/plain", r#"{"amount":9}"#, "deny:policy"),
        (
            "POST http://api.test/\ncontent-type: application/x-www-form-urlencoded",
            "amount=%39",
            "deny:policy",
        ),
        ("POST http://api.test/", r#"{"amount":1,"amount":9}"#, "deny:malformed"),
        ("GET http://api.test/\nx-http-method-override: DELETE", "", "deny:malformed"),
        (
            "POST http://api.test/\ncontent-type: application/x-www-form-urlencoded",
            r#"{"a":"&amount=9&"}"#,
            "deny:malformed",
        ),
        (
            "POST http://api.test/\ncontent-type: multipart/form-data",
            "name=\"_method\"",
            "deny:malformed",
        ),
        ("GET http://api.test/\nhost: other.test", "", "deny:malformed"),
        ("GET http://api.test/?$serde_json::private::x=1", "", "deny:malformed"),
        ("TRACE http://api.test/", "", "deny:unregistered"),
        ("GET http://other.test/", "", "deny:unregistered"),
    ] {
        assert_eq!(wire.result(head, body), expected, "{head}");
    }
    assert_eq!(wire.seen(), [""; 0]);
    wire.project.verified(&[]);

    let (server, token) = (wire.project.serve(), wire.project.token("bot"));
    assert_eq!(
        ruling(&server.propose(&token, "api", "GET", json!({ "url": "http://api.test/" }))),
        "deny:unregistered"
    );
}

#[test]
fn harm_follows_the_method_the_route_and_what_graphql_does() {
    let routes = "routes = [{ method = 'POST', path = '/search', harm = 'none' }, { path = '/reset/*', harm = 'irreversible' }]";
    let wire = Wire::new(&format!("{API}{routes}"), OPEN);
    let graphql = |query: &str| json!({ "query": query }).to_string();
    for (head, body, expected) in [
        ("GET http://api.test/reset", String::new(), "200"),
        ("GET http://api.test/RESET/all", String::new(), "hold:needs_approval"),
        ("HEAD http://api.test/reset;x/all", String::new(), "hold:needs_approval"),
        (
            "GET http://api.test/reset/all\nconnection: close\nUpgrade: websocket",
            String::new(),
            "hold:needs_approval",
        ),
        (
            "HEAD http://api.test/graphql/?query=mutation{drop}",
            String::new(),
            "hold:needs_approval",
        ),
        ("POST http://api.test/up/graphql", graphql("{ a }"), "hold:needs_approval"),
        ("POST http://api.test/graphql?query={a}", "{\"title\":1}".into(), "hold:needs_approval"),
        ("POST http://api.test/search", String::new(), "200"),
        ("PUT http://api.test/search", String::new(), "hold:needs_approval"),
        ("POST http://api.test/graphql", graphql("{ issues { id } }"), "200"),
        ("POST http://api.test/issues", graphql("{ issues { id } }"), "hold:needs_approval"),
        ("GET http://api.test/graphql?query=mutation{drop}", String::new(), "hold:needs_approval"),
        (
            "POST http://api.test/graphql",
            graphql("mutation { deleteIssue(id: 1) }"),
            "hold:needs_approval",
        ),
    ] {
        assert_eq!(wire.result(head, &body), expected, "{head}");
    }
    assert_eq!(wire.seen().len(), 3);
    let item = wire.project.list(&["pending"]).pop().unwrap();
    assert_eq!(item["args"]["graphql"], json!({ "type": "mutation", "fields": ["deleteIssue"] }));
    wire.project.ok(&["approve", &item["id"].to_string(), "--yes"]);
    let again =
        || wire.result("POST http://api.test/graphql", &graphql("mutation { deleteIssue(id: 1) }"));
    assert_eq!([again(), again()], ["200", "hold:needs_approval"]);
    wire.project.verified(&[]);
}

#[test]
fn events_stream_and_a_refusal_closes_a_websocket() {
    let wire = Wire::new(API, OPEN);
    read_until(&mut wire.open("GET http://api.test/events", ""), "data: first\n\n");

    let mut socket =
        wire.open("GET http://api.test/live\nconnection: upgrade\nupgrade: websocket", "");
    assert!(read_until(&mut socket, "\r\n\r\n").starts_with("HTTP/1.1 101"));
    let mut echo = || {
        socket.write_all(b"frame").unwrap();
        read_until(&mut socket, "frame");
    };
    echo();
    wire.project.ok(&["refuse", "--target", "api", "--arg", "path=/other", "--yes"]);
    echo();
    wire.project.ok(&["refuse", "--target", "api", "--arg", "path=/live", "--yes"]);
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    assert_eq!(
        wire.project.list(&["log", "--where", "args.websocket=true"])[0]["harm"],
        "mitigable"
    );
}

#[test]
fn the_catch_all_reaches_no_private_address_and_always_lists_one_host() {
    let policy = r#"allow contains "open" if true
        ask contains "unlisted" if input.action.args.host == "docs.test""#;
    let wire = Wire::new("[http.web]\nurl = '*'\nquorum = 1\nbearer = 'ann'\n# PORT", policy);
    let port = wire
        .project
        .read("lychgate.toml")
        .lines()
        .find_map(|line| line.strip_prefix("# ").map(String::from))
        .unwrap();
    let reply = wire.reply(&format!("GET http://localhost:{port}/"), "");
    assert!(
        reply.starts_with("HTTP/1.1 502")
            && reply.contains("private address")
            && wire.seen().is_empty(),
        "{reply}"
    );

    assert_eq!(wire.result("GET http://docs.test/a", ""), "hold:needs_approval");
    wire.project.set_policy(r#"deny contains "unratified" if true"#);
    wire.project.ok(&[
        "approve",
        &wire.project.list(&["pending"])[0]["id"].to_string(),
        "--always",
        "--yes",
    ]);
    assert_eq!(
        wire.result("GET http://docs.test/b", ""),
        "hold:needs_approval",
        "the edited policy was not ratified with it"
    );
    assert_eq!(wire.project.list(&["pending"])[0]["target"], "docs.test");
    assert!(
        wire.project
            .list(&["surfaces"])
            .iter()
            .any(|s| s["target"] == "docs.test" && s["bearer"] == "ann")
    );
    wire.project.set_policy(policy);
    assert_eq!(wire.project.ok(&["ratify", "--yes"]), "Nothing has changed.");
}

#[test]
fn a_refused_host_cannot_be_moved_to_another_target() {
    let web = "[http.web]\nurl = '*'\n";
    let api = "[http.api]\nurl = 'https://api.test/v1'\n";
    let project = crate::harness::Project::new(&format!("{api}{web}"), OPEN);
    project.ok(&["refuse", "--target", "api", "--operation", "POST", "--yes"]);
    for (toml, passes) in [
        (web.to_owned(), false),
        (format!("{web}{}", api.replace("[http.api]", "[http.new]")), false),
        (format!("{api}{web}[http.deeper]\nurl = 'https://api.test/v1/x'"), false),
        (api.replace("api.test", "other.test"), false),
        (format!("{api}{web}[http.other]\nurl = 'https://other.test'"), true),
    ] {
        project.write("lychgate.toml", &toml);
        assert_eq!(project.run(&["ratify", "--yes"]).status.success(), passes, "{toml}");
    }
}

#[test]
fn a_model_call_is_recorded_by_digest_and_billed_at_what_it_used() {
    let budget =
        "[[budget]]\noperation = 'call'\nsum = 'tokens'\nmax = 2000\nper = 'day'\nover = 'deny'";
    let wire =
        Wire::new(&format!("[model.ai]\nurl = 'http://ai.test'\nconnect = 'MOCK'\n{budget}"), OPEN);
    // The mock echoes the request, so this is also the usage that it reports.
    let call = |more: &str| {
        format!(
            r#"{{"model":"m","max_tokens":1000,"messages":[{{"content":"canary"}}],"usage":{{"output_tokens":400}}{more}}}"#
        )
    };
    let post = |body: &str| wire.result(&format!("POST http://ai.test/v1/messages\n{JSON}"), body);
    for settled in 1..=3 {
        assert_eq!(post(&call("")), "200");
        eventually(|| {
            (wire.project.list(&["log"]).iter().filter(|line| line["tokens"] == 400).count()
                == settled)
                .then_some(())
        });
    }
    assert!(wire.seen()[0].ends_with(&call("")), "the conversation keeps its order");
    assert_eq!(post(&call("")), "deny:over_budget");
    assert_eq!(post(&call(r#","tools":[{"type":"web_fetch_1"}]"#)), "hold:needs_approval");
    assert_eq!(
        wire.result("POST http://ai.test/v1/jobs/messages", &call("")),
        "hold:needs_approval"
    );
    assert!(!wire.project.ok(&["export", "-o", "-"]).contains("canary"));
    wire.project.verified(&[]);
}
