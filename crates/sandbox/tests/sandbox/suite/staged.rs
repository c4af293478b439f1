//! A copy stands in for the workspace, and nothing real can be reached through it.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use lychgate_sandbox::{
    Mount, SandboxError, Watch, guarded_paths, outside_repository, start, sync_file_system, view,
};

use super::git::{INIT, repository};
use super::project::Project;

cases![
    the_copy_can_be_wrecked_and_nothing_real_changes,
    a_grant_above_or_inside_shows_only_the_copy,
    a_grant_may_not_leave_by_a_link_in_the_workspace,
    a_linked_worktree_commits_to_its_copy_over_the_real_objects,
    a_repository_with_no_copy_is_hidden,
    a_store_of_objects_is_never_reached_through_a_link,
    guarded_paths_include_what_does_not_exist_yet,
    guarded_paths_cover_an_outside_or_absent_repository,
    a_watch_reports_changes_and_not_reads,
];

fn the_copy_can_be_wrecked_and_nothing_real_changes() {
    let mut project = repository();
    project.outside(
        "mkdir conf bin; echo kept > conf/lychgate.toml; echo canary > conf/key; rm -r .git/hooks",
    );
    project.layout.protected = vec!["conf/lychgate.toml".into()];
    project.layout.secret.extend(["conf/key".into(), "absent".into()]);
    project.layout.read = vec!["bin".into()];
    let copy = project.stage();
    std::fs::remove_file(copy.join("conf/key")).unwrap();
    let listing = "find . -printf '%p %m %s %T@\\n' | sort";
    let before = project.outside(listing);

    assert_eq!(project.inside("git status --short; ls conf"), "?? conf/\nlychgate.toml");
    assert_eq!(
        project.inside("for key in core.checkStat core.trustCtime gc.worktreePruneExpire; do git config $key; done"),
        "minimal\nfalse\nnever"
    );
    project.inside("git config a.b c; echo > conf/lychgate.toml; mv conf other; mv bin b; mv .git g; rm -rf ./*; echo new > n");
    assert_eq!(project.outside(&format!("ls -A {copy:?}")), "n");
    assert_eq!(project.outside(listing), before);
    assert!(project.excludes("later run outside"));
    assert!(!project.excludes("live") && !project.excludes("absent"));

    project.layout.staged.as_mut().unwrap().copies.clear();
    assert!(matches!(view(&project.layout), Err(SandboxError::Workspace { .. })));
}

fn a_grant_above_or_inside_shows_only_the_copy() {
    let mut project = Project::new();
    project.layout.workspace = project.home.join("code/app");
    project.file("code/app/data/a", "copied");
    project.file("code/beside", "granted");
    project.stage();
    project.file("code/app/data/a", "canary");
    project.file("code/app/later", "canary");
    project.layout.read = vec!["..".into(), "data".into(), "later".into()];
    assert_eq!(
        project.inside("cat ../beside ../app/data/a; grep -rl canary ~ || rm -r data"),
        "grantedcopied"
    );
    project.refuses(&["cat later", "mv ../app ../old", "touch ../new"]);
    project.layout.read.push("absent".into());
    assert!(matches!(view(&project.layout), Err(SandboxError::Grant { .. })));
}

fn a_grant_may_not_leave_by_a_link_in_the_workspace() {
    let mut project = Project::new();
    project.file("data/a", "granted");
    let tool = project.file("tools/bin/tool", "#!/bin/sh\n");
    project.outside("mkdir d; ln -s d within; ln -s ~/data out; ln -s ~/tools/bin/tool tool");
    project.stage();
    project.layout.programs = vec!["tool".into()];
    project.layout.read = vec!["within".into(), project.home.join("data")];
    assert_eq!(project.inside("cat out/a"), "granted");
    project.refuses(&[&format!("cat {tool:?}")]);
    project.layout.read = vec!["out".into()];
    let error = view(&project.layout).unwrap_err().to_string();
    assert!(error.contains("work/out") && error.contains("by a link"), "{error}");
}

fn linked_worktree() -> (Project, PathBuf) {
    let project = Project::new();
    project.outside(&format!("mkdir ~/main; cd ~/main; {INIT}; git worktree add -q ~/work"));
    let common = project.home.join("main/.git");
    (project, common)
}

fn a_linked_worktree_commits_to_its_copy_over_the_real_objects() {
    let (mut project, common) = linked_worktree();
    assert_eq!(outside_repository(&project.layout.workspace).unwrap(), Some(common.clone()));
    project.stage();
    project.outside(
        "cd ~/.lychgate; cp -a ~/main/.git git; rm -r git/objects/??; echo /run/objects > git/objects/info/alternates",
    );
    let secret = project.file("main/.git/objects/info/key", "canary");
    project.layout.secret.push(secret);
    project.layout.read = vec![project.home.join("main")];
    let staged = project.layout.staged.as_mut().unwrap();
    staged.copies.insert(common.clone(), project.home.join(".lychgate/git"));
    staged.objects.insert("/run/objects".into(), common.join("objects"));

    assert_eq!(
        project.inside(
            "echo 2 > a; git commit -qam second; git log --format=%s; cat /run/objects/info/key"
        ),
        "second\nfirst"
    );
    project.refuses(&["touch /run/objects/new", "rm -r /run/objects/info"]);
    project.inside("rm -rf ~/main/.git/*");
    assert_eq!(project.outside("git fsck; git log --format=%s"), "first");
}

fn a_repository_with_no_copy_is_hidden() {
    let (mut project, _) = linked_worktree();
    project.stage();
    project.layout.read = vec![project.home.join("main")];
    assert_eq!(project.inside("cat ~/main/a; ls -A ~/main/.git"), "1");
    project.refuses(&["touch ~/main/.git/new"]);
}

fn a_store_of_objects_is_never_reached_through_a_link() {
    let mut project = repository();
    project.stage();
    let real = project.layout.workspace.join(".git/objects");
    project.layout.staged.as_mut().unwrap().objects.insert("/run/objects".into(), real);
    let spec = project.script("true");
    assert!(spec.mounts.iter().any(|mount| mount.path().ends_with("run/objects")));
    assert!(!spec.mounts.iter().any(|mount| matches!(mount, Mount::Reserve { .. })));
    project.outside("mv .git/objects .git/moved; ln -s moved .git/objects");
    let error = start(spec).unwrap_err().to_string();
    assert!(error.contains(".git/objects") && error.contains("symbolic link"), "{error}");
}

/// As paths from the home.
fn guarded(project: &Project, protected: &[&str]) -> String {
    let protected = Vec::from_iter(protected.iter().map(PathBuf::from));
    let paths = guarded_paths(&project.layout.workspace, &protected).unwrap();
    let short =
        paths.iter().map(|path| path.strip_prefix(&project.home).unwrap().to_str().unwrap());
    Vec::from_iter(short).join(" ")
}

fn guarded_paths_include_what_does_not_exist_yet() {
    let project = repository();
    project.outside(
        "mkdir -p tools/real; ln -s tools via; git config core.hooksPath via/hooks
         git config include.path ../tools/absent.inc; git config --add include.path ~/outside.inc
         ln -s ../../tools/real/check .git/hooks/pre-commit; ln -s tools/real editor",
    );
    let before = project.outside("find . | sort");
    assert_eq!(
        guarded(&project, &["lychgate.toml", "editor", "."]),
        "work/.git/commondir work/.git/config work/.git/config.worktree work/.git/hooks \
         work/.git/hooks/pre-commit work/editor work/lychgate.toml work/tools/absent.inc \
         work/tools/hooks work/tools/real work/tools/real/check work/via"
    );
    assert_eq!(project.outside("find . | sort"), before);
}

fn guarded_paths_cover_an_outside_or_absent_repository() {
    let (project, _) = linked_worktree();
    assert_eq!(
        guarded(&project, &[]),
        "main/.git/commondir main/.git/config main/.git/hooks main/.git/worktrees/work/commondir \
         main/.git/worktrees/work/config.worktree main/.git/worktrees/work/gitdir work/.git"
    );
    // That folder does not name this workspace.
    project.outside("echo gitdir: ~/main/.git > .git");
    assert_eq!(outside_repository(&project.layout.workspace).unwrap(), None);
    assert_eq!(guarded(&project, &[]), "work/.git");
    project.outside("rm .git");
    assert_eq!(guarded(&project, &[]), "work/.git/commondir work/.git/config work/.git/hooks");
}

fn a_watch_reports_changes_and_not_reads() {
    let project = Project::new();
    let folder = &project.layout.workspace;
    project.outside("mkdir d; ln -s d link");
    let watch = Watch::new().unwrap();
    watch.add(folder).unwrap();
    assert!(watch.add(&folder.join("link")).is_err());
    for change in ["touch a", "echo >> a", "chmod 600 a", "mv a d/a", "mv d/a b", "rm b"] {
        project.outside(change);
        assert!(watch.drain(), "{change}");
        project.outside("ls -l; cat a b || true");
        assert!(!watch.drain(), "after {change}");
    }
    let described = std::fs::read_link(format!("/proc/self/fd/{}", watch.as_raw_fd())).unwrap();
    assert!(described.ends_with("anon_inode:inotify"));
    sync_file_system(File::open(folder).unwrap()).unwrap();
}
