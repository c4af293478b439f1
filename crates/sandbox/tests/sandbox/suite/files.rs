//! What can be seen and changed.

use std::fs;
use std::os::unix::fs::symlink;

use lychgate_sandbox::{Layout, Mount, SandboxError, doctor, start, view};

use super::project::{Project, finish};

cases![
    the_workspace_is_live_and_the_rest_of_the_home_is_gone,
    the_private_home_persists_and_scratch_folders_do_not,
    the_system_is_readable_and_unchangeable,
    a_grant_is_read_only_and_exact,
    a_named_pipe_in_a_grant_leads_nowhere,
    a_secret_is_hidden_wherever_it_lies,
    protected_paths_cannot_be_changed_or_swapped,
    a_planted_link_never_redirects_a_mount,
    a_closed_folder_does_not_shake_off_protection,
    text_replaces_a_file_and_order_does_not_matter,
    bad_layouts_are_refused,
    a_failed_step_is_named_and_nothing_runs,
    the_doctor_passes_here_and_explains_a_refusal,
];

fn the_workspace_is_live_and_the_rest_of_the_home_is_gone() {
    let project = Project::new();
    project.file("work/a", "seen");
    project.file(".ssh/id", "canary");
    project.file("../beside", "canary");
    project.outside("ln -s ~/.ssh/id link");
    assert_eq!(project.inside("cat a; mkdir d; echo new > b; probe rename b d/b"), "seenok");
    assert_eq!(project.outside("cat d/b"), "new");
    project.refuses(&[
        "cat ~/.ssh/id",
        "cat link",
        "cat ../../beside",
        "ls ~/.lychgate",
        "ls /proc/1/root/",
    ]);
}

fn the_private_home_persists_and_scratch_folders_do_not() {
    let project = Project::new();
    project.inside("for d in ~ /tmp /var/tmp /run /dev/shm; do echo x > $d/lychgate-note; done");
    project.inside("cat ~/lychgate-note; for d in /tmp /var/tmp /run /dev/shm; do test ! -e $d/lychgate-note; done");
    assert!(project.layout.private_home.join("lychgate-note").exists());
    project.outside("test ! -e ~/lychgate-note; test ! -e /tmp/lychgate-note");
}

fn the_system_is_readable_and_unchangeable() {
    let project = Project::new();
    assert_eq!(project.inside("id -un; id -u"), project.outside("id -un; id -u"));
    project.inside("cat /etc/os-release; echo > /dev/null; head -c1 /dev/urandom | wc -c > /dev/stderr; ls /sys/devices/system/cpu");
    assert_eq!(project.inside("probe pty"), "ok");
    let writable = "for p in / /usr /usr/bin /etc /etc/passwd /dev /sys/fs/cgroup /proc/sys/kernel/core_pattern \
        /proc/sysrq-trigger; do if test -w $p; then echo $p; fi; done";
    assert_eq!(project.inside(writable), "");
    project.refuses(&[
        "test -e /etc/shadow",
        "test -e /etc/pip.conf",
        "test -e /etc/npmrc",
        "test -e /sys/class",
    ]);
    assert_eq!(project.inside("find /etc -type f ! -perm -o=r -exec cat {} + | tr -d '\\n'; find /dev -type b; cat /proc/keys"), "");
}

fn a_grant_is_read_only_and_exact() {
    let mut project = Project::new();
    project.file("data/in/a", "granted");
    project.file("data/in/.env", "canary");
    project.file("data/out", "canary");
    project.outside("ln -s data/in ~/alias; mkdir local");
    project.layout.read = vec![project.home.join("alias"), "local".into()];
    assert_eq!(
        project.inside("cat ~/data/in/a ~/alias/a ~/alias/.env; touch local/a"),
        "grantedgranted"
    );
    project.refuses(&[
        "cat ~/data/out",
        "echo > ~/alias/a",
        "touch ~/alias/b",
        "chmod 777 ~/alias/a",
        "mv local moved",
    ]);
    project.layout.read.push(project.home.join("data/in/.env"));
    assert_eq!(project.inside("cat ~/alias/.env"), "canary");
}

fn a_named_pipe_in_a_grant_leads_nowhere() {
    let mut project = Project::new();
    project.file("player/deep/song", "seen");
    project.outside("mkfifo ~/player/deep/control");
    project.layout.read.push(project.outside("echo ~/player").into());
    assert_eq!(project.inside("cat ~/player/deep/song"), "seen");
    project.refuses(&["test -p ~/player/deep/control", "echo quit 1<> ~/player/deep/control"]);
}

fn a_secret_is_hidden_wherever_it_lies() {
    let mut project = Project::new();
    for path in ["work/conf/key", "work/state/ledger", "data/key", ".lychgate/key"] {
        project.file(path, "canary");
    }
    project.file("work/conf/plain", "plain");
    project.outside("ln -s ~/data/key ~/key-link");
    project.layout.secret.extend([
        "conf/key".into(),
        "state".into(),
        project.home.join("key-link"),
    ]);
    // The folder above the home holds the real home too.
    project.layout.read =
        vec![project.home.join("data"), project.home.parent().unwrap().to_owned()];
    assert_eq!(project.inside("cat conf/plain; ls state; grep -rl canary ../.. || true"), "plain");
    project.refuses(&[
        "mv conf other",
        "rm conf/key",
        "echo > conf/key",
        "ln conf/key copy",
        "touch state/a",
    ]);
    assert_eq!(project.outside("cat conf/key"), "canary");
}

fn protected_paths_cannot_be_changed_or_swapped() {
    let mut project = Project::new();
    for path in
        ["work/lychgate.toml", "work/ops/policy/a.rego", "work/ops/free", "work/real/linked"]
    {
        project.file(path, "kept");
    }
    project.outside("ln -s real/linked link");
    project.layout.protected =
        ["lychgate.toml", "ops/policy", "link", "absent"].map(Into::into).into();
    project.refuses(&[
        "echo > lychgate.toml",
        "rm lychgate.toml",
        "touch new; mv new lychgate.toml",
        "ln lychgate.toml hard",
        "touch ops/policy/b.rego",
        "mv ops/policy ops/old",
        "mv ops old",
        "echo > link",
        "rm link",
        "mv real old",
    ]);
    // A pinned folder is no boundary for what is in it.
    assert_eq!(
        project.inside("probe rename ops/free free; cat lychgate.toml link"),
        "ok\nkeptkept"
    );
    assert!(project.excludes("absent\" does not exist"));
    project.outside("test ! -e absent");
}

fn a_planted_link_never_redirects_a_mount() {
    let mut project = Project::new();
    project.file("data/in/a", "granted");
    fs::create_dir(project.home.join("victim")).unwrap();
    symlink(project.home.join("victim"), project.layout.private_home.join("data")).unwrap();
    project.layout.read = vec![project.home.join("data/in")];
    let error = start(project.script("true")).unwrap_err().to_string();
    assert!(error.contains("data/in") && error.contains("symbolic link"), "{error}");
    assert_eq!(project.outside("ls ~/victim"), "");
}

fn a_closed_folder_does_not_shake_off_protection() {
    let mut project = Project::new();
    project.file("work/conf/key", "canary");
    project.layout.secret.push("conf/key".into());
    project.inside("chmod 0 conf");
    // Root can still look, and so still hides it.
    if view(&project.layout).is_ok() {
        assert_eq!(project.inside("chmod 700 conf; cat conf/key"), "");
    }
    project.outside("chmod 700 conf");
}

fn text_replaces_a_file_and_order_does_not_matter() {
    let project = Project::new();
    let data = project.file("data/a", "old").with_file_name("");
    project.file("data/b", "canary");
    project.outside("ln -s b ~/data/link");
    let mut spec = project.script("cat /data/a /data/link /data/b; ! (echo > /data/a)");
    spec.mounts.extend([
        Mount::Text { to: "/data/a".into(), text: "new".into(), executable: false },
        Mount::Text { to: "/data/link".into(), text: "er".into(), executable: false },
        Mount::Hide { path: "/data/b".into() },
        Mount::Read { from: data, to: "/data".into() },
    ]);
    spec.mounts.reverse();
    let (status, output, _) = finish(spec);
    assert_eq!((status.code(), output.as_str()), (Some(0), "newer"));
}

fn bad_layouts_are_refused() {
    let Project { home, layout } = Project::new();
    for workspace in [home.clone(), home.join(".."), "/".into(), layout.private_home.clone()] {
        let refused = view(&Layout { workspace, ..layout.clone() });
        assert!(matches!(refused, Err(SandboxError::Workspace { .. })), "{refused:?}");
    }
    for grant in
        [home.join("absent"), home.clone(), home.join(".lychgate"), "/".into(), "/proc/self".into()]
    {
        let refused = view(&Layout { read: vec![grant], ..layout.clone() });
        assert!(matches!(refused, Err(SandboxError::Grant { .. })), "{refused:?}");
    }
}

fn a_failed_step_is_named_and_nothing_runs() {
    let project = Project::new();
    let mut spec = project.script("touch ran");
    spec.mounts.push(Mount::Read { from: project.home.join("absent"), to: "/absent".into() });
    let error = start(spec).unwrap_err();
    assert!(
        !error.is_not_found() && error.to_string().contains("(file system): cannot mount"),
        "{error}"
    );
    project.outside("test ! -e ran");

    project.file("work/plain", "text");
    for (name, missing) in [("no-such-program", true), ("./plain", false)] {
        let mut spec = project.script("");
        spec.command = vec![name.into()];
        assert_eq!(start(spec).unwrap_err().is_not_found(), missing);
    }
}

fn the_doctor_passes_here_and_explains_a_refusal() {
    let checks = doctor();
    assert!(checks.iter().all(|check| check.passed), "{checks:?}");
    // Inside a sandbox, user namespaces really are refused.
    let report = Project::new().inside("probe doctor");
    assert!(report.contains("namespaces false cannot make a user namespace"), "{report}");
    assert!(
        report.contains("do not nest") && report.contains("network false not tried"),
        "{report}"
    );
    assert!(report.contains("Landlock true") && report.contains("seccomp true"), "{report}");
}
