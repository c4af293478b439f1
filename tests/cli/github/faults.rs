//! GitHub's errors, limits and redirects.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::*;
use crate::harness::github::mock::Mock;

#[test]
fn a_lost_answer_makes_no_second_branch_or_pull_request() {
    let (rig, _worker) = working("5m");
    for request in ["POST git/refs", "POST pulls"] {
        rig.github.on(request, |hub, usual| {
            usual(hub);
            Reply::error(502, "Server Error")
        });
    }
    rig.assert_pull(&rig.propose(BRANCH, notes()), "done", 1);
    assert_eq!((rig.github.count("POST git/refs"), rig.github.count("POST pulls")), (1, 1));
}

#[test]
fn a_refusal_is_a_failure_only_before_the_branch_exists() {
    let (rig, _worker) = working("5m");
    let denied = || Reply::error(403, "Resource not accessible by personal access token");
    rig.github.on("POST git/refs", move |_, _| denied());
    rig.assert_failed(&rig.propose(BRANCH, notes()), "Resource not accessible");
    rig.assert_untouched();

    // Before it has looked, it cannot know what an earlier lease did.
    for request in ["GET pulls", "POST pulls"] {
        rig.github.on(request, move |_, _| denied());
        let reply = rig.send(&rig.intent(BRANCH, notes()), 0);
        rig.await_log(&format!("order {}: not reported", reply["decision"]));
        let now = rig.became(&reply, 0);
        assert_eq!((&now["order"], &now["outcome"]), (&json!("claimed"), &Value::Null));
    }
    rig.assert_pull(&rig.propose(BRANCH, notes()), "done", 1);
    assert_eq!(rig.github.count("POST git/refs"), 2);
}

#[test]
fn it_waits_as_long_as_each_rate_limit_says() {
    let (rig, _worker) = working("5m");
    let spent = |reply: Reply| {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        reply.with("x-ratelimit-remaining", 0).with("x-ratelimit-reset", now + 3)
    };
    let (began, seen) = std::sync::mpsc::channel();
    let mark =
        |request, answer: Box<dyn FnOnce(Option<Reply>) -> Reply + Send>, is_served: bool| {
            let began = began.clone();
            rig.github.on(request, move |hub, usual| {
                let reply = answer(is_served.then(|| usual(hub)));
                began.send(Instant::now()).unwrap();
                reply
            });
        };
    let secondary = Reply::error(429, "You have exceeded a secondary rate limit.");
    mark("POST git/trees", Box::new(|_| secondary.with("retry-after", 2)), false);
    mark(
        "POST git/trees",
        Box::new(move |_| spent(Reply::error(403, "API rate limit exceeded"))),
        false,
    );
    // The last request that the limit allows succeeds, and says so.
    mark("POST git/trees", Box::new(move |usual| spent(usual.unwrap())), true);
    mark("POST git/commits", Box::new(Option::unwrap), true);

    rig.assert_pull(&rig.propose(BRANCH, notes()), "done", 1);
    let times: Vec<_> = seen.try_iter().collect();
    assert_eq!(times.len(), 4);
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] > Duration::from_millis(1_900)));
}

#[test]
fn a_limit_that_outlasts_the_lease_ends_the_order_and_no_more_are_claimed() {
    let (rig, _worker) = working("30s");
    rig.github
        .on("POST git/refs", |_, _| Reply::error(403, "You have exceeded a secondary rate limit."));
    rig.assert_failed(&rig.propose(BRANCH, notes()), "rate limit lasts longer than the lease");
    rig.assert_untouched();
    let read = json!({ "target": "github", "operation": "read_state", "args": { "repo": "acme/app", "base": "main" } });
    assert_eq!(rig.send(&read, 1)["order"], "queued");
}

#[test]
fn it_follows_a_transferred_repository_but_keeps_its_token_within_the_api() {
    let (rig, _worker) = working("5m");
    rig.github.hub().is_transferred = true;
    let intent = rig.intent(BRANCH, notes());
    rig.assert_pull(&rig.send(&intent, 30), "done", 1);
    rig.assert_pull(&rig.send(&intent, 30), "no_effect", 1);

    let elsewhere = Mock::start(rig.project.outside("elsewhere.git").into());
    let to = format!("{}/repos/acme/app/git/trees", elsewhere.url);
    rig.github.on("POST git/trees", |_, _| Reply::error(307, "Moved").with("location", to));
    rig.assert_failed(&rig.propose("agent/more", notes()), "redirected to outside its API");
    assert_eq!(elsewhere.count(""), 0);
}

#[test]
fn many_writes_are_spaced_out() {
    let (rig, _worker) = working("5m");
    let files = (0..21).map(|n| json!({ "path": format!("{n}.bin"), "base64": "AAEC" }));
    let (intent, began) = (rig.intent(BRANCH, files.collect()), Instant::now());
    rig.assert_pull(&rig.send(&intent, 30), "done", 1);
    assert_eq!(rig.github.count("POST"), 25);
    assert!(began.elapsed() > Duration::from_millis(3_900));
}
