//! What a proposal does to the repository, and what it must not.

use super::*;

#[test]
fn every_kind_of_change_arrives_in_one_commit_and_the_same_intent_changes_nothing() {
    let (rig, _worker) = working("5m");
    let branch = "agent/#1+é%2F";
    let changes = json!([
        { "path": "a b/ü?.bin", "base64": "AAEC", "executable": true },
        { "path": "empty", "text": "" },
        { "path": "link", "delete": true },
        { "path": "old.txt", "delete": true },
        { "path": "run.sh", "text": "true\n" },
        { "path": "src/lib/a.rs", "text": "fn a() {}\n" },
    ]);
    let intent = rig.intent(branch, changes);
    let first = rig.send(&intent, 30);
    rig.assert_pull(&first, "done", 1);

    let git = |args: &[&str]| rig.github.hub().git(args, b"").unwrap();
    let commit = first["result"]["commit"].as_str().unwrap();
    assert_eq!(
        git(&["ls-tree", "-r", "--format=%(objectmode) %(path)", commit]),
        "100644 LICENSE\n100755 a b/ü?.bin\n100644 empty\n100755 run.sh\n100644 src/lib/a.rs"
    );
    assert_eq!(git(&["show", &format!("{commit}:a b/ü?.bin")]), "\0\u{1}\u{2}");
    assert_eq!(git(&["show", &format!("{commit}:src/lib/a.rs")]), "fn a() {}");
    assert_eq!(git(&["rev-parse", &format!("{commit}^")]), git(&["rev-parse", "main"]));

    let again = rig.send(&intent, 30);
    rig.assert_pull(&again, "no_effect", 1);
    assert_eq!(again["result"], first["result"]);
    assert_eq!(rig.github.hub().head(branch).unwrap(), commit);
    assert_eq!((rig.github.count("POST git/refs"), rig.github.count("POST pulls")), (1, 1));
    rig.project.verified(&[]);
}

#[test]
fn state_has_each_blob_even_where_a_listing_is_cut_short() {
    let (rig, _worker) = working("5m");
    let paths = ["src/lib/a.rs", "src/lib/b.rs", "src"].map(|path| json!({ "path": path }));
    let args = json!({ "repo": "acme/app", "base": "main", "changes": paths });
    let id = |name| rig.github.hub().git(&["rev-parse", name], b"").unwrap();
    let blobs =
        json!({ "src/lib/a.rs": id("main:src/lib/a.rs"), "src/lib/b.rs": null, "src": null });
    for truncates in [false, true] {
        rig.github.hub().truncates = truncates;
        assert_eq!(rig.state(&args).1["state"], json!({ "head": id("main"), "blobs": blobs }));
    }
    rig.github.on("GET git/trees", |hub, usual| usual(hub));
    rig.github
        .on("GET git/trees", |_, _| Reply(200, vec![], json!({ "tree": [], "truncated": true })));
    assert_ne!(rig.state(&args).0, 200);
    rig.await_log("GitHub cannot list all of the folder");
}

#[test]
fn a_branch_that_moves_after_the_agent_read_it_changes_nothing() {
    let (rig, _worker) = working("5m");
    let stale = rig.intent(BRANCH, notes());
    rig.github.hub().push("main", "other.txt", "100644");
    assert_eq!(ruling(&rig.send(&stale, 30)), "deny:state_conflict");

    // The agent reads again, but keeps the commit that it built on.
    let mut careless = rig.intent(BRANCH, notes());
    careless["args"]["base_commit"] = stale["args"]["base_commit"].clone();
    rig.assert_failed(&rig.send(&careless, 30), "read its state again");

    // It moves after the gate's own read, and then while the commit is being made.
    for (request, writes) in [("GET pulls", 0), ("POST git/commits", 2)] {
        let intent = rig.intent(BRANCH, notes());
        rig.github.on(request, |hub, usual| {
            hub.push("main", "NOTES.md", "100644");
            usual(hub)
        });
        rig.assert_failed(&rig.send(&intent, 30), "`main` is at");
        assert_eq!(rig.github.count("POST"), writes);
    }
    rig.assert_untouched();
    rig.assert_pull(&rig.propose(BRANCH, notes()), "done", 1);
}

#[test]
fn the_same_intent_finds_its_pull_request_after_more_commits_closing_and_merging() {
    let (rig, _worker) = working("5m");
    let intent = rig.intent(BRANCH, notes());
    rig.assert_pull(&rig.send(&intent, 30), "done", 1);
    (0..3).for_each(|_| rig.github.hub().push(BRANCH, "review.txt", "100644"));
    rig.assert_pull(&rig.send(&intent, 30), "no_effect", 1);

    // Its branch goes, and later pull requests that reuse the name push it to the second page.
    let close = |hub: &mut Hub| {
        hub.pulls.last_mut().unwrap()["state"] = "closed".into();
        hub.git(&["update-ref", "-d", &format!("refs/heads/{BRANCH}")], b"").unwrap();
    };
    close(&mut rig.github.hub());
    for _ in 0..2 {
        let mut hub = rig.github.hub();
        hub.push(BRANCH, "other.txt", "100644");
        hub.open(BRANCH).unwrap();
        close(&mut hub);
    }
    let closed = rig.send(&intent, 30);
    rig.assert_pull(&closed, "no_effect", 1);
    assert_eq!(closed["result"]["state"], "closed");

    let commit = closed["result"]["commit"].as_str().unwrap();
    rig.github.hub().git(&["update-ref", "refs/heads/main", commit], b"").unwrap();
    let mut after_merge = rig.intent(BRANCH, notes());
    after_merge["args"] = intent["args"].clone();
    rig.assert_pull(&rig.send(&after_merge, 30), "no_effect", 1);
    assert_eq!(rig.github.hub().head(BRANCH), None);
    rig.assert_pull(&rig.propose(BRANCH, json!([{ "path": "new", "text": "x" }])), "done", 4);
}

#[test]
fn a_branch_with_other_content_is_never_moved() {
    let (rig, _worker) = working("5m");
    rig.assert_pull(&rig.propose(BRANCH, notes()), "done", 1);
    let head = rig.github.hub().head(BRANCH);
    let other = json!([{ "path": "NOTES.md", "text": "other notes\n" }]);
    rig.assert_failed(&rig.propose(BRANCH, other), "exists, with other content");
    assert_eq!(rig.github.hub().head(BRANCH), head);

    rig.github.on("POST git/refs", |hub, usual| {
        hub.push("agent/raced", "theirs.txt", "100644");
        usual(hub)
    });
    rig.assert_failed(&rig.propose("agent/raced", notes()), "exists, with other content");
    let hub = rig.github.hub();
    assert_eq!(
        hub.git(&["diff", "--name-only", "main", "agent/raced"], b"").unwrap(),
        "theirs.txt"
    );
    assert_eq!(hub.pulls.len(), 1);
}

#[test]
fn names_stay_names_and_nothing_unnamed_is_replaced() {
    let (rig, _worker) = working("5m");
    for (repo, base, path) in [
        ("acme/secret", "main", "a"),
        ("Acme/App", "main", "a"),
        ("acme/app/../secret", "main", "a"),
        ("acme/app", "../../../../secret", "a"),
        ("acme/app", "main?x", "a"),
        ("acme/app", "main", "a/../.github/x"),
        ("acme/app", "main", ".git/config"),
    ] {
        let args = json!({ "repo": repo, "base": base, "changes": [{ "path": path }] });
        assert_ne!(rig.state(&args).0, 200, "{args}");
    }
    assert_eq!(rig.github.count(""), 0);

    rig.assert_failed(&rig.propose("agent/../main", notes()), "is not a branch's name");
    let text = |path| json!({ "path": path, "text": "x" });
    for (changes, why) in [
        (json!([]), "there must be 1 to"),
        (json!([text("src")]), "`src` is a folder"),
        (json!([text("link")]), "`link` is a folder, link"),
        (json!([text("old.txt/a")]), "`old.txt` is not a folder"),
        (json!([text("a"), text("a")]), "changed twice"),
        (json!([text("a"), text("a/b")]), "inside another"),
        (json!([{ "path": "absent", "delete": true }]), "no `absent` to delete"),
        (json!([{ "path": "a", "base64": "!" }]), "is not base64"),
        (json!([{ "path": "a", "text": "x", "delete": true }]), "just one of"),
    ] {
        rig.assert_failed(&rig.propose(BRANCH, changes), why);
    }
    assert_eq!(rig.github.count("POST"), 0);
    let same = rig.github.hub().git(&["show", "main:old.txt"], b"");
    let same = json!([{ "path": "old.txt", "text": same }]);
    rig.assert_failed(&rig.propose(BRANCH, same), "leave every file as it is");
    rig.assert_untouched();
    rig.assert_pull(&rig.propose(BRANCH, json!([text("src/a")])), "done", 1);
}
