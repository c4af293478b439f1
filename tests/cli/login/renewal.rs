//! One refresh however many ask, and no refresh token lost. The service accepts each only once.

use std::fs;
use std::time::Duration;

use serde_json::json;

use super::service::Service;
use super::{REMEDY, assert_fails, call, logged_in, text, with_secrets};
use crate::harness::{Mcp, Project, eventually};

const GATES: usize = 3;
const CALLS_EACH: usize = 4;

/// Gates that have each connected to the server already.
fn gates(project: &Project) -> [Mcp; GATES] {
    [(); GATES].map(|()| {
        let mut gate = project.mcp();
        call(&mut gate, "read").unwrap();
        gate
    })
}

fn start(gate: &mut Mcp, id: usize) {
    gate.start(id as u64, "tools/call", json!({ "name": "read", "arguments": { "id": id } }));
}

/// Parallel calls through every gate. `meanwhile` runs once they have all been sent.
fn flood(gates: &mut [Mcp], meanwhile: impl FnOnce()) -> Vec<Result<String, String>> {
    gates.iter_mut().for_each(|gate| (0..CALLS_EACH).for_each(|id| start(gate, id)));
    meanwhile();
    let replies = gates.iter_mut().flat_map(|gate| {
        std::iter::repeat_with(|| gate.receive()).filter(|m| m["id"].is_u64()).take(CALLS_EACH)
    });
    replies.map(|reply| text(&reply["result"])).collect()
}

/// The refresh is answered only when every call has had its 401.
fn flood_with_an_ended_token(gates: &mut [Mcp], service: &Service) -> Vec<Result<String, String>> {
    service.end_access_tokens();
    let before = service.state().challenges;
    service.state().stalls = true;
    flood(gates, || {
        eventually(|| (service.state().challenges >= before + GATES * CALLS_EACH).then_some(()));
        service.state().stalls = false;
    })
}

#[test]
fn a_401_for_parallel_calls_in_several_gates_causes_one_refresh() {
    let (project, service) = logged_in();
    let mut gates = gates(&project);
    for round in 1..=2 {
        for reply in flood_with_an_ended_token(&mut gates, &service) {
            assert!(!reply.unwrap().contains("canary"));
        }
        let state = service.state();
        assert_eq!((state.refreshes, state.calls), (round, GATES * (1 + round * CALLS_EACH)));
    }
}

#[test]
fn expiry_causes_one_refresh_and_no_401() {
    let (project, service) = logged_in();
    let mut gates = gates(&project);
    assert_eq!(service.state().refreshes, 0);
    service.state().life_seconds = 1;
    project.login(&["notes"]).unwrap();
    service.state().life_seconds = 3_600;
    std::thread::sleep(Duration::from_secs(1));
    service.end_access_tokens();
    assert!(flood(&mut gates, || ()).iter().all(Result::is_ok));
    let state = service.state();
    assert_eq!((state.refreshes, state.challenges), (1, 0));
}

#[test]
fn a_failed_refresh_is_shared_and_only_a_final_one_ends_the_login() {
    let (project, service) = logged_in();
    let mut gates = gates(&project);
    service.state().refusal = Some((503, "temporarily_unavailable"));
    for reply in flood_with_an_ended_token(&mut gates, &service) {
        assert_fails(reply, "temporarily_unavailable");
    }
    assert_eq!(service.state().refreshes, 1);
    service.state().refusal = None;
    call(&mut gates[0], "read").unwrap();

    service.state().refusal = Some((400, "invalid_grant"));
    for reply in flood_with_an_ended_token(&mut gates, &service) {
        assert_fails(reply, REMEDY);
    }
    assert_fails(call(&mut gates[0], "read"), REMEDY);
    assert_eq!(service.state().refreshes, 3);
}

#[test]
fn a_refresh_token_is_kept_until_it_is_replaced_and_a_login_with_none_ends() {
    let (project, service) = logged_in();
    let mut gate = project.mcp();
    service.state().omits_refresh_token = true;
    for _ in 0..2 {
        service.end_access_tokens();
        call(&mut gate, "read").unwrap();
    }
    project.login(&["notes"]).unwrap();
    call(&mut gate, "read").unwrap();
    service.end_access_tokens();
    assert_fails(call(&mut gate, "read"), REMEDY);
    assert_eq!(service.state().refreshes, 2);
}

#[test]
fn a_token_that_is_turned_down_again_is_not_refreshed_again() {
    let (project, service) = logged_in();
    let mut gate = project.mcp();
    call(&mut gate, "read").unwrap();
    service.state().is_closed = true;
    assert_fails(call(&mut gate, "read"), REMEDY);
    let state = service.state();
    assert_eq!((state.refreshes, state.challenges, state.calls), (1, 2, 1));
}

#[test]
fn a_gate_whose_client_leaves_during_a_refresh_still_keeps_the_new_token() {
    let (project, service) = logged_in();
    let mut gate = project.mcp();
    call(&mut gate, "read").unwrap();
    service.end_access_tokens();
    service.state().stalls = true;
    start(&mut gate, 7);
    eventually(|| (service.state().refreshes == 1).then_some(()));
    gate.send(br#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":7}}"#);
    let stop = rustix::process::Pid::from_child(&gate.child);
    rustix::process::kill_process(stop, rustix::process::Signal::TERM).unwrap();
    std::thread::sleep(Duration::from_millis(1_500));
    service.state().stalls = false;
    drop(gate);
    call(&mut project.mcp(), "read").unwrap();
    assert_eq!(service.state().refreshes, 1);
}

#[test]
fn a_crash_while_the_new_token_is_being_saved_does_not_lose_it() {
    let (project, service) = logged_in();
    let file = with_secrets(&project.home).remove(0);
    let (draft, old) = (file.with_extension("draft"), fs::read(&file).unwrap());

    // A crash before the reply leaves a blank draft, and one before the rename a whole one.
    fs::write(&draft, "    ").unwrap();
    service.end_access_tokens();
    call(&mut project.mcp(), "read").unwrap();
    fs::rename(&file, &draft).and_then(|()| fs::write(&file, old)).unwrap();
    call(&mut project.mcp(), "read").unwrap();
    assert_eq!((service.state().refreshes, with_secrets(&project.home)), (1, vec![file]));
}

#[test]
fn a_refresh_token_is_not_spent_if_the_next_could_not_be_saved() {
    let (project, service) = logged_in();
    let (mut gate, draft) = (project.mcp(), with_secrets(&project.home)[0].with_extension("draft"));
    call(&mut gate, "read").unwrap();
    service.end_access_tokens();
    std::os::unix::fs::symlink("absent/file", &draft).unwrap();
    assert_fails(call(&mut gate, "read"), "No such file");
    assert_eq!(service.state().refreshes, 0);
    fs::remove_file(draft).unwrap();
    call(&mut gate, "read").unwrap();
}
