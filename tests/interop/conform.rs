//! A kernel that says it has applied a layer of the sandbox, and has not: strace answers for it.

use serde_json::Value;

use crate::harness::{BINARY, Project};

#[test]
fn closure_is_defeated_when_a_layer_is_silently_missing() {
    let project = Project::new("", "");
    for (call, expected) in [
        ("sync", None),
        ("seccomp", Some("filters")),
        ("landlock_restrict_self", Some("filters")),
        ("mount_setattr", Some("mounts")),
        ("close_range", Some("descriptors")),
    ] {
        // The shell leaves a descriptor open, as many a launcher does.
        let script = format!(
            "exec 7</dev/null strace -f -o /dev/null -e trace={call} -e inject={call}:retval=0 \"$0\" conform --json"
        );
        let output = project.command_of("sh", &["-c", &script, BINARY]).output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        let mut checks = report["conditions"][0]["checks"].as_array().unwrap().iter();
        let failed = checks.find(|check| check["result"] != "supported");
        assert_eq!(failed.and_then(|it| it["name"].as_str()), expected, "{call}: {failed:?}");
        assert_eq!(output.status.code(), Some(expected.is_some().into()), "{call}");
    }
}
