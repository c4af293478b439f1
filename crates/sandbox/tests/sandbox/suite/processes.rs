//! Privileges, system calls, and how things end.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command, Stdio};

use lychgate_sandbox::start;

use super::project::{Project, eventually, finish, is_running, start_ready, suite};

cases![
    no_privilege_is_left,
    the_hosts_processes_and_the_init_are_out_of_reach,
    nothing_is_inherited_but_the_three_streams,
    a_stream_can_be_reopened_only_as_it_was_given,
    risky_calls_are_refused_and_their_neighbours_work,
    processes_are_limited,
    the_status_is_the_commands_own,
    pipes_carry_data_and_their_end,
    nothing_outlives_the_command_or_the_handle,
    nothing_outlives_a_killed_gate,
];

fn no_privilege_is_left() {
    let status = Project::new().inside("cat /proc/self/status /proc/1/status");
    let values = |name: &'static str| status.lines().filter(move |line| line.starts_with(name));
    assert!(
        values("Cap").count() == 10 && values("Cap").all(|line| line.ends_with("0000000000000000"))
    );
    assert_eq!(Vec::from_iter(values("NoNewPrivs:")), ["NoNewPrivs:\t1"; 2]);
    assert_eq!(Vec::from_iter(values("Seccomp:")), ["Seccomp:\t2"; 2]);
}

fn the_hosts_processes_and_the_init_are_out_of_reach() {
    let project = Project::new();
    let mut canary = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    assert_eq!(project.inside("set -- /proc/[0-9]*; echo $#"), "2");
    project.refuses(&[
        &format!("kill -0 {}", canary.id()),
        "cat /proc/1/environ",
        "readlink /proc/1/fd/0",
        "exec 3< /proc/1/mem",
    ]);
    let seize = format!("probe call {} {}", libc::SYS_ptrace, libc::PTRACE_SEIZE);
    assert_eq!(project.inside(&format!("{seize} 1")), libc::EPERM.to_string());
    // A debugger's child may ask to be traced.
    assert_eq!(
        project.inside(&format!("exec probe call {} {}", libc::SYS_ptrace, libc::PTRACE_TRACEME)),
        "ok"
    );
    assert_eq!(project.inside("kill -KILL 1; kill -STOP 1; kill -TERM 1; echo alive"), "alive");
    assert!(canary.wait().unwrap().success());
}

fn nothing_is_inherited_but_the_three_streams() {
    let project = Project::new();
    project.file("canary", "canary");
    let seen = project
        .outside(&format!("{} --gate sh -c 'ls /proc/$$/fd; env' 7< ~/canary 8< ~", suite()));
    assert!(seen.starts_with("0\n1\n2\n") && seen.lines().nth(3).unwrap().contains('='), "{seen}");
    assert!(!seen.contains("canary-variable"), "{seen}");
    project.outside(&format!("! {} --gate touch ran < ~; test ! -e ran", suite()));
}

fn a_stream_can_be_reopened_only_as_it_was_given() {
    let project = Project::new();
    project.file("in", "kept");
    let script = "cat /dev/stdin > /dev/stdout; ! (echo changed >> /dev/stdin)";
    let after = project
        .outside(&format!("{} --gate sh -ec '{script}' < ~/in > ~/out; cat ~/in ~/out", suite()));
    assert_eq!(after, "keptkept");
}

fn risky_calls_are_refused_and_their_neighbours_work() {
    use libc::{
        AF_INET, AF_NETLINK, AF_VSOCK, EAFNOSUPPORT, ENOSYS, EPERM, EPROTONOSUPPORT, SOCK_RAW,
        SOCK_STREAM, SYS_socket,
    };
    let project = Project::new();
    let calls = [
        (SYS_socket, [AF_INET, SOCK_STREAM, 0], None),
        (SYS_socket, [AF_INET, SOCK_STREAM, libc::IPPROTO_SCTP], Some(EPROTONOSUPPORT)),
        (SYS_socket, [AF_VSOCK, SOCK_STREAM, 0], Some(EAFNOSUPPORT)),
        (SYS_socket, [AF_NETLINK, SOCK_RAW, libc::NETLINK_ROUTE], None),
        (SYS_socket, [AF_NETLINK, SOCK_RAW, libc::NETLINK_KOBJECT_UEVENT], Some(EPROTONOSUPPORT)),
        (libc::SYS_unshare, [libc::CLONE_FS, 0, 0], None),
        (libc::SYS_unshare, [libc::CLONE_NEWUSER, 0, 0], Some(EPERM)),
        (libc::SYS_clone3, [0; 3], Some(ENOSYS)),
        (libc::SYS_io_uring_setup, [0; 3], Some(ENOSYS)),
        (libc::SYS_keyctl, [0; 3], Some(ENOSYS)),
        (libc::SYS_bpf, [0; 3], Some(EPERM)),
        (libc::SYS_mount, [0; 3], Some(EPERM)),
    ];
    for (call, [a, b, c], errno) in calls {
        let script = format!("probe call {call} {a} {b} {c}");
        assert_eq!(
            project.inside(&script),
            errno.map_or("ok".to_owned(), |errno| errno.to_string()),
            "{script}"
        );
    }
}

fn processes_are_limited() {
    let project = Project::new();
    let machine_limit = project.outside("cat /proc/sys/kernel/pid_max");
    let outcome = |threads: u32| {
        let mut spec = project.script(&format!("exec probe threads {threads}"));
        spec.processes_max = 20;
        finish(spec).1
    };
    assert_eq!(outcome(15), "ok");
    let is_limited = !project.excludes("not limited in number");
    assert_eq!(outcome(25) == libc::EAGAIN.to_string(), is_limited);
    assert_eq!(project.outside("cat /proc/sys/kernel/pid_max"), machine_limit);
}

fn the_status_is_the_commands_own() {
    let project = Project::new();
    assert_eq!(finish(project.script("(exit 3) & exit 7")).0.code(), Some(7));
    assert_eq!(finish(project.script("kill -USR1 $$")).0.signal(), Some(libc::SIGUSR1));
    let gate =
        |script| Command::new(suite()).args(["--gate", "sh", "-c", script]).status().unwrap();
    assert_eq!(gate("exit 143").code(), Some(143));
    assert_eq!(gate("kill -TERM $$").signal(), Some(libc::SIGTERM));
    assert_eq!(gate("kill -PIPE $$").signal(), Some(libc::SIGPIPE));

    let sandbox = start_ready(project.script("trap 'exit 9' HUP; echo; sleep 60 & wait"));
    sandbox.handle.signal(libc::SIGHUP);
    assert_eq!(sandbox.handle.wait().unwrap().code(), Some(9));
}

fn pipes_carry_data_and_their_end() {
    let sandbox = start(Project::new().script("cat; exec >&-; sleep 60")).unwrap();
    File::from(sandbox.stdin.unwrap()).write_all(b"through").unwrap();
    assert_eq!(io::read_to_string(File::from(sandbox.stdout.unwrap())).unwrap(), "through");
}

/// A script that leaves a process behind which ignores polite signals, and a mark to find it by.
fn lingering(then: &str) -> (String, String) {
    let mark = format!("60.{}1", process::id());
    (format!("trap '' TERM HUP; (sleep {mark} &); echo; {then}"), mark)
}

fn nothing_outlives_the_command_or_the_handle() {
    let (script, mark) = lingering("cat");
    let project = Project::new();
    let sandbox = start_ready(project.script(&script));
    eventually(|| is_running(&format!("sleep\0{mark}")));
    drop(sandbox.stdin);
    assert!(sandbox.handle.wait().unwrap().success() && !is_running(&mark));

    let sandbox = start_ready(project.script(&script));
    drop(sandbox.handle);
    assert!(!is_running(&mark));
}

fn nothing_outlives_a_killed_gate() {
    let (script, mark) = lingering("sleep 60");
    let mut gate = Command::new(suite())
        .args(["--gate", "sh", "-c", &script])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(gate.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    eventually(|| is_running(&format!("sleep\0{mark}")));
    gate.kill().unwrap();
    gate.wait().unwrap();
    eventually(|| !is_running(&mark));
}
