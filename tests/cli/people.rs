use serde_json::json;

use crate::harness::{Project, ruling};
use crate::{ASK_OVER_100, DESK, Desk};

#[test]
fn two_of_three_ratify_what_was_prepared_with_no_key() {
    let desk = Desk::new(DESK, ASK_OVER_100);
    let (project, url) = (&desk.project, desk.server.url.as_str());
    let [ann, bo] = ["ann", "bo"].map(|name| project.enrol(name, &["--role", "ratifier"]));
    let toml = format!("{DESK}[ratification]\nquorum = 2");
    project.write("lychgate.toml", &toml);
    project.ok(&["ratify", "--yes"]);

    let (ci, file) = (Project::empty(), project.outside("change.json"));
    ci.write("lychgate.toml", &toml);
    ci.set_policy(r#"deny contains "closed" if true"#);
    ci.ok(&["ratify", "--prepare", &file, "--server", url]);
    assert!(!ci.home.exists());
    for _ in 0..2 {
        assert!(
            ci.ok(&["sign", &file, "--yes", "--key", &ann, "--server", url])
                .contains("+ deny contains")
        );
        assert!(project.fails(&["submit", &file]).contains("error[quorum]"));
    }
    assert!(project.fails(&["people", "remove", "ann", "--yes"]).contains("error[quorum]"));
    assert_eq!(desk.ruling(json!({})), "allow:policy");
    project.ok(&["sign", &file, "--yes", "--key", &bo]);
    ci.ok(&["submit", &file, "--server", url]);
    assert_eq!(desk.ruling(json!({})), "deny:policy");
    project.verified(&[]);
}

#[test]
fn a_replayed_retargeted_or_revoked_signature_is_rejected() {
    let desk = Desk::new(DESK, ASK_OVER_100);
    let (project, file) = (&desk.project, desk.project.outside("act.json"));
    let rejected = |project: &Project, code: &str| {
        assert!(project.fails(&["submit", &file]).contains(code), "{code}")
    };

    project.ok(&["stasis", "enter", "--target", "mail", "--out", &file]);
    rejected(&Project::new(DESK, ASK_OVER_100), "other-ledger");
    let signed = std::fs::read_to_string(&file).unwrap();
    std::fs::write(&file, signed.replace("\"mail\"", "\"billing\"")).unwrap();
    rejected(project, "error[signature]");
    std::fs::write(&file, format!("\u{feff}{}", signed.replace('\n', "\r\n"))).unwrap();
    project.ok(&["submit", &file]);
    project.ok(&["stasis", "exit", "--yes"]);
    rejected(project, "replayed");

    let ann = project.enrol("ann", &["--role", "approver"]);
    let id = desk.held(json!({ "amount": 500 }));
    project.ok(&["approve", &id, "--yes", "--key", &ann, "--out", &file]);
    project.ok(&["key", "rotate", "--yes", "--key", &ann]);
    rejected(project, "unknown-key");
    assert_eq!(ruling(&desk.became(&id)), "hold:needs_approval");
}

#[test]
fn keys_rotate_under_a_running_gate_and_old_evidence_still_verifies() {
    let desk = Desk::new(DESK, ASK_OVER_100);
    let (project, old) = (&desk.project, desk.project.outside("old.jsonl"));
    let first = desk.refund(json!({}))["decision"].to_string();
    project.ok(&["export", "-o", &old]);
    project.ok(&["key", "rotate", "--yes"]);
    project.ok(&["key", "rotate", "--gate", "--yes"]);
    project.ok(&["approve", &desk.held(json!({ "amount": 500 })), "--yes"]);
    assert_eq!(desk.ruling(json!({})), "allow:policy");
    assert_eq!((project.verify(&old, &[]).0, &project.verified(&[])["decisions"]), (0, &json!(4)));
    project.verified(&[&first]);
}

#[test]
fn a_person_elsewhere_acts_with_their_own_key_and_sees_what_their_role_reaches() {
    let desk = Desk::new(DESK, ASK_OVER_100);
    let [ann, bo] = [("ann", "approver"), ("bo", "bearer")]
        .map(|(name, role)| desk.project.enrol(name, &["--role", role]));
    let (laptop, id) = (Project::empty(), desk.held(json!({ "amount": 500 })));
    let from = |key: &'_ str, args: &[&str]| -> Vec<String> {
        args.iter()
            .chain(&["--server", &desk.server.url, "--key", key])
            .map(ToString::to_string)
            .collect()
    };
    let words = |args: &Vec<String>| laptop.run(&Vec::from_iter(args.iter().map(String::as_str)));
    let lines = |args: Vec<String>| {
        Some(words(&args))
            .filter(|out| out.status.success())
            .map(|out| out.stdout.split(|b| *b == b'\n').count() - 1)
    };

    laptop.ok(&["key", "new", "stranger"]);
    let pending = ["pending", "--json"];
    assert_eq!(
        [&*ann, &*bo, "stranger"].map(|key| lines(from(key, &pending))),
        [Some(1), Some(0), None]
    );
    assert_eq!(lines(from(&ann, &["surfaces"])), None);
    assert_eq!(lines(from(&ann, &["approve", &id, "--yes", "--root", &"0".repeat(64)])), None);
    assert!(lines(from(&ann, &["approve", &id, "--yes"])).is_some());
    assert_eq!(ruling(&desk.became(&id)), "allow:approved");
}
