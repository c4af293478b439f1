use serde_json::json;

use crate::harness::ruling;
use crate::{ASK_OVER_100, DESK, Desk};

#[test]
fn anyone_enters_stasis_and_only_a_ratifier_ends_it() {
    let mut desk = Desk::new(DESK, ASK_OVER_100);
    let ann = desk.project.enrol("ann", &["--role", "auditor"]);
    let held = desk.held(json!({ "amount": 500 }));
    desk.project.ok(&["stasis", "enter", "--target", "mail", "--key", &ann]);
    let mail = |desk: &Desk| ruling(&desk.server.propose(&desk.token, "mail", "send", json!({})));
    assert_eq!([mail(&desk), desk.ruling(json!({}))], ["deny:stasis", "allow:policy"]);

    desk.project.ok(&["stasis", "enter"]);
    desk.restart();
    let project = &desk.project;
    assert_eq!(desk.ruling(json!({})), "deny:stasis");
    for command in [
        &["token", "create", "--agent", "new"][..],
        &["approve", &held, "--for", "1h", "--yes"],
        &["people", "add", "ann", "--role", "ratifier", "--yes"],
    ] {
        assert!(project.fails(command).contains("error[stasis]"), "{command:?}");
    }
    project.ok(&["refuse", "--target", "billing", "--operation", "look", "--yes"]);
    project.ok(&["revoke", "2"]);
    assert!(project.fails(&["stasis", "exit", "--yes", "--key", &ann]).contains("error[role]"));
    project.ok(&["stasis", "exit", "--yes"]);
    assert_eq!([mail(&desk), desk.ruling(json!({}))], ["allow:policy"; 2]);
    project.verified(&[]);
}

#[test]
fn kills_and_interrupts_cause_no_stasis_and_lose_no_reply() {
    let mut desk = Desk::new(DESK, ASK_OVER_100);
    for signal in ["-KILL", "-INT", "-TERM", "-KILL"] {
        assert_eq!(desk.ruling(json!({})), "allow:policy");
        assert!(
            desk.project
                .command_of("sh", &["-c", &format!("kill {signal} {}", desk.server.child.id())])
                .status()
                .unwrap()
                .success()
        );
        assert_eq!(desk.server.child.wait().unwrap().success(), signal != "-KILL");
        desk.server = desk.project.serve();
    }
    assert!(desk.project.list(&["stasis", "status"]).is_empty());
    assert_eq!(desk.project.verified(&[])["decisions"], 4);
}

#[test]
fn a_doctored_sqlite_file_stops_the_gate_and_a_repaired_one_starts_in_stasis() {
    let Desk { project, token, .. } = Desk::new(DESK, ASK_OVER_100);
    let edit = |from: &str, to: &str| {
        let sql = "UPDATE records SET record = CAST(replace(CAST(record AS TEXT), ?, ?) AS BLOB) WHERE id = 3";
        rusqlite::Connection::open(project.database()).unwrap().execute(sql, [from, to]).unwrap();
    };
    edit("\"error_ms\":", "\"error_ms\":7");
    assert!(project.fails(&["serve", "--listen", "127.0.0.1:0"]).contains("ledger-damaged"));
    edit("\"error_ms\":7", "\"error_ms\":");
    assert_eq!(
        ruling(&project.serve().propose(&token, "billing", "look", json!({}))),
        "deny:stasis"
    );
    assert_eq!(project.list(&["stasis", "status"])[0]["cause"], "integrity");
}

#[test]
fn a_sqlite_file_moved_into_place_under_a_running_gate_is_noticed() {
    let desk = Desk::new(DESK, ASK_OVER_100);
    let (database, backup) = (desk.project.database(), desk.project.outside("backup.db"));
    rusqlite::Connection::open(&database).unwrap().execute("VACUUM INTO ?", [&backup]).unwrap();
    assert_eq!(desk.ruling(json!({})), "allow:policy");
    for log in ["db-wal", "db-shm"] {
        std::fs::remove_file(database.with_extension(log)).unwrap();
    }
    std::fs::rename(&backup, &database).unwrap();
    assert_eq!(desk.ruling(json!({})), "deny:stasis");
    desk.project.ok(&["stasis", "exit", "--yes"]);
    assert_eq!(desk.ruling(json!({})), "allow:policy");
    desk.project.verified(&[]);
}
