//! Real folders that are seen at once, with the command's changes kept apart.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::thread;

use lychgate_sandbox::{Overlay, Sandbox, start};
use miette::Diagnostic;

use super::git::INIT;
use super::project::{Project, finish, start_ready};

cases![
    a_layer_keeps_changes_apart_and_between_runs,
    a_secret_under_a_layer_is_hidden,
    a_layer_that_cannot_be_mounted_is_explained,
    a_layer_is_removed_like_any_folder,
    a_layer_is_removed_after_its_parent_is_renamed,
    only_an_empty_layer_is_removed_for_the_command,
    a_signal_does_not_fail_a_removal,
    a_layer_starts_where_no_listener_can_be_had,
    sandboxes_share_one_mount_of_a_layer,
    sandboxes_that_start_together_share_a_layer,
    a_layer_that_is_gone_is_gone_for_every_sandbox,
];

/// A staged repository with one layer, which holds `top` and `pkg/file`. Also returns its store.
pub fn layered(path: &str) -> (Project, PathBuf) {
    let mut project = Project::new();
    project.outside(INIT);
    let copy = project.stage();
    for file in ["top", "pkg/file"] {
        project.file(&format!("work/{path}/{file}"), "real");
    }
    let (real, point) = (project.layout.workspace.join(path), copy.join(path));
    let store = project.home.join(".lychgate/stores").join(path);
    fs::create_dir_all(&point).unwrap();
    fs::create_dir_all(&store).unwrap();
    let layer = Overlay { real, point, store: store.clone() };
    project.layout.staged.as_mut().unwrap().layers.push(layer);
    (project, store)
}

/// Takes away the layer's changes, and puts it back if it was removed.
fn reset(project: &Project) {
    for layer in &project.layout.staged.as_ref().unwrap().layers {
        fs::remove_dir_all(&layer.store).unwrap();
        fs::create_dir(&layer.store).unwrap();
        fs::create_dir_all(&layer.point).unwrap();
    }
}

/// Starts a script, which is held at its `read` until it is given to `resume`.
fn pause(project: &Project, before: &str, after: &str) -> Sandbox {
    start_ready(project.script(&format!("{before}; echo; read go; {after}")))
}

fn resume(Sandbox { stdin, stdout, handle, .. }: Sandbox) -> String {
    File::from(stdin.unwrap()).write_all(b"\n").unwrap();
    let output = io::read_to_string(File::from(stdout.unwrap())).unwrap();
    assert!(handle.wait().unwrap().success(), "{output}");
    output.trim_end().to_owned()
}

fn a_layer_keeps_changes_apart_and_between_runs() {
    let name = "a,b:c d\\é";
    let (project, store) = layered(name);
    let enter = format!("cd '{name}'");
    project.outside(&format!("{enter}; chmod 751 ."));
    assert_eq!(
        project.inside(&format!(
            "{enter}; stat -c %a .; echo ly >> top; rm -r pkg; mkdir pkg; probe rename top pkg/top"
        )),
        "751\nok"
    );
    for _ in 0..20 {
        project.inside(&format!("{enter}; printf x >> count"));
    }
    assert_eq!(
        project.inside(&format!("{enter}; ls pkg; cat pkg/top; wc -c < count")),
        "top\nreally\n20"
    );
    assert_eq!(project.outside(&format!("{enter}; ls; cat top pkg/file")), "pkg\ntop\nrealreal");
    assert_eq!(fs::read_to_string(store.join("upper/pkg/top")).unwrap(), "really\n");
    let mounts = project.inside("grep ' - overlay ' /proc/self/mountinfo | grep /work/");
    assert!(mounts.contains("volatile") && mounts.contains("nosuid,nodev"), "{mounts}");
    project.refuses(&[&format!("ls '{}'", store.display())]);
    fs::remove_dir_all(store).unwrap();
}

fn a_secret_under_a_layer_is_hidden() {
    let (mut project, _) = layered("deps");
    project.file("work/deps/pkg/key", "canary");
    project.layout.secret.extend(["deps/pkg/key".into(), "deps/absent".into()]);
    assert_eq!(project.inside("cat deps/pkg/file deps/pkg/key"), "real");
    assert!(project.excludes("deps/absent\" does not exist"));
    project.refuses(&["rm deps/pkg/key", "ln deps/pkg/key deps/k", "mv deps/pkg deps/moved"]);
    project.refuses(&["grep -r canary ."]);
    project.layout.secret.push("deps/pkg".into());
    assert_eq!(project.inside("ls deps/pkg; cat deps/top"), "real");
    project.layout.secret.push("deps".into());
    assert_eq!(project.inside("ls deps"), "");
}

fn a_layer_that_cannot_be_mounted_is_explained() {
    let (project, _) = layered("deps");
    project.file("data/key", "canary");
    project.outside("rm -r deps; ln -s ~/data deps");
    let error = start(project.script("true")).unwrap_err();
    let (text, help) = (error.to_string(), error.help().unwrap().to_string());
    assert!(text.contains("work/deps") && text.contains("symbolic link"), "{text}");
    assert!(help.contains("`workspace = \"live\"` under [sandbox]"), "{help}");
}

fn a_layer_is_removed_like_any_folder() {
    let (project, store) = layered("deps");
    for removal in [
        "rm -rf deps",
        "rm -rf \"$PWD/deps/\"",
        "git clean -qfdx",
        "find deps -delete",
        "test $(probe remove-tree deps) = ok",
        "python3 -c 'import shutil; shutil.rmtree(\"deps\")'",
        "ln -sfn \"$PWD\" /tmp/link; rm -r deps/*; rmdir /tmp/link/.git/../deps",
    ] {
        assert_eq!(
            project.inside(&format!("touch deps/new; {removal}; test ! -e deps; mkdir deps; echo plain > deps/a; ls deps")),
            "a"
        );
        assert!(store.join("removed").exists(), "{removal}");
        assert_eq!(project.outside("cat deps/top ~/.lychgate/copy/deps/a"), "realplain");
        assert_eq!(project.inside("ls deps; rm -r deps"), "a");
        reset(&project);
    }
}

fn a_layer_is_removed_after_its_parent_is_renamed() {
    let (project, store) = layered("app/deps");
    project.inside("mv app moved; cat moved/deps/top; mkdir -p app/deps; rmdir app/deps; test -e moved/deps/top; rm -r moved");
    assert!(store.join("removed").exists());
    assert_eq!(project.inside("find . -name deps"), "");
}

fn only_an_empty_layer_is_removed_for_the_command() {
    let (project, store) = layered("app/deps");
    let real = project.layout.workspace.join("app/deps");
    let answers = project.inside(
        "cd app; probe rmdir deps; probe rename deps other; rm -r deps/*; probe rmdir deps/.; probe rmdir absent/deps
         ln -s $PWD/deps /tmp/deps; probe rmdir /tmp/deps; mkdir deps/deps; probe rmdir deps/deps
         chmod 555 .; probe rmdir deps; chmod 755 .; test -d deps",
    );
    let [full, busy, dot, missing, link, closed] =
        [libc::ENOTEMPTY, libc::EBUSY, libc::EINVAL, libc::ENOENT, libc::ENOTDIR, libc::EACCES];
    assert_eq!(answers, format!("{full}\n{busy}\n{dot}\n{missing}\n{link}\nok\n{closed}"));
    assert!(!store.join("removed").exists());
    assert_eq!(project.inside("probe rmdir app/deps"), "ok");
    assert!(store.join("removed").exists() && real.join("top").exists());
}

fn a_signal_does_not_fail_a_removal() {
    let (project, _) = layered("deps");
    assert_eq!(project.inside("probe rmdir-under-signals"), "ok");
    // Nor does stopping and continuing, as Ctrl-Z and `fg` do.
    project.inside(
        "mkdir d; cd d; seq 3000 | xargs mkdir; cd ..; rm -r d deps & p=$!
         while test -e deps && kill -STOP $p; do kill -CONT $p || break; done; wait $p; test ! -e deps",
    );
}

fn a_layer_starts_where_no_listener_can_be_had() {
    let (project, store) = layered("deps");
    let _listener = super::probe::take_the_listener();
    let answers =
        project.inside("rm -r deps/top deps/pkg; probe rmdir deps; mkdir d; probe rmdir d");
    assert_eq!(answers, format!("{}\nok", libc::EBUSY));
    assert!(!store.join("removed").exists());
}

fn sandboxes_share_one_mount_of_a_layer() {
    let (mut project, _) = layered("deps");
    let device = "stat -c %d deps";
    // Each looks first, so that a second mount would go on showing what it had cached.
    let look = "cat deps/top > /dev/null; test ! -e deps/new";
    project.layout.secret.push("deps/pkg".into());
    let first = pause(&project, look, &format!("cat deps/top deps/new; ls deps/pkg; {device}"));
    project.layout.secret.pop();
    let second = pause(&project, look, &format!("cat deps/top deps/new deps/pkg/file; {device}"));
    let shared = project.inside(&format!("printf ly >> deps/top; echo new > deps/new; {device}"));
    assert_eq!(resume(first), format!("reallynew\n{shared}"));
    // The sandbox that mounted it has ended.
    assert_eq!(project.inside(&format!("echo er >> deps/new; {device}")), shared);
    assert_eq!(resume(second), format!("reallynew\ner\nreal{shared}"));
    reset(&project);
    assert_eq!(project.inside("ls deps"), "pkg\ntop");
}

fn sandboxes_that_start_together_share_a_layer() {
    let (project, _) = layered("deps");
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..10).for_each(|_| drop(project.inside("printf x >> deps/top"))));
        }
    });
    assert_eq!(project.inside("wc -c < deps/top"), "44");
}

fn a_layer_that_is_gone_is_gone_for_every_sandbox() {
    let (project, _) = layered("app/deps");
    let first = pause(&project, "true", "ls app/deps");
    let planned = project.script("ls app/deps");
    project.inside("rm -r app/deps; mkdir app/deps; touch app/deps/plain");
    assert_eq!(finish(planned).1, "plain");
    assert_eq!(resume(first), "plain");

    project.inside("rm -r app/deps");
    reset(&project);
    let first = pause(&project, "mv app moved", "cat moved/deps/top");
    project.inside("test ! -e app; mkdir -p app/deps");
    assert_eq!(project.inside("ls app/deps"), "");
    assert_eq!(resume(first), "real");
}
