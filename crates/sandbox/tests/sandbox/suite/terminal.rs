//! A person at a real terminal, with an interactive shell in charge of it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{
    LocalModes, OptionalActions, Winsize, tcgetattr, tcgetpgrp, tcsetattr, tcsetwinsize,
};

use super::project::{Project, eventually, finish, suite};

cases![
    interrupt_and_quit_reach_the_command,
    suspend_and_fg_work,
    a_layer_can_be_removed_while_the_gate_is_suspended,
    a_command_can_suspend_itself,
    a_command_can_ignore_suspend,
    a_background_job_waits_for_the_terminal,
    a_shell_inside_has_job_control,
    the_terminal_has_a_name_and_a_size,
    the_terminal_cannot_be_typed_into,
    the_gates_process_group_cannot_be_killed,
    a_piped_command_has_no_terminal,
];

const PROMPT: &str = "outer> ";

/// Becomes the shell of the terminal on standard input.
pub fn session() {
    rustix::process::setsid().unwrap();
    rustix::process::ioctl_tiocsctty(io::stdin()).unwrap();
    // A test run in the background has these ignored, and the shell would pass that on.
    for signal in
        [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU]
    {
        #[expect(unsafe_code, reason = "std cannot restore a signal's default action")]
        // SAFETY: it installs no handler.
        unsafe {
            libc::signal(signal, libc::SIG_DFL)
        };
    }
    panic!("{}", Command::new("sh").arg("-i").env("PS1", PROMPT).exec());
}

struct Terminal {
    master: File,
    shell: Child,
    unread: String,
}

impl Terminal {
    fn open() -> Self {
        let master =
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        unlockpt(&master).unwrap();
        let name = ptsname(&master, Vec::new()).unwrap();
        let slave = || {
            rustix::fs::open(&name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())
                .unwrap()
        };
        let mut modes = tcgetattr(&master).unwrap();
        modes.local_modes.remove(LocalModes::ECHO);
        tcsetattr(&master, OptionalActions::Now, &modes).unwrap();
        let mut shell = Command::new(suite());
        shell.arg("--session").env("SUITE", suite()).stdin(slave()).stdout(slave()).stderr(slave());
        let mut terminal =
            Self { master: master.into(), shell: shell.spawn().unwrap(), unread: String::new() };
        terminal.see(PROMPT);
        terminal
    }

    /// Starts a script in the sandbox, and waits for it to print `ready`.
    fn running(script: &str) -> Self {
        let mut terminal = Self::open();
        terminal.press(&format!("$SUITE --gate sh -c '{script}'\n")).see("ready");
        terminal
    }

    fn foreground_catches(&self, signal: i32) -> bool {
        let leader = tcgetpgrp(&self.master).unwrap().as_raw_pid();
        let status = std::fs::read_to_string(format!("/proc/{leader}/status")).unwrap();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:\t")).unwrap();
        u64::from_str_radix(caught, 16).unwrap() & (1 << (signal - 1)) != 0
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    fn see(&mut self, text: &str) -> &mut Self {
        loop {
            if let Some((_, rest)) = self.unread.split_once(text) {
                self.unread = rest.to_owned();
                return self;
            }
            let patience = Timespec { tv_sec: 10, tv_nsec: 0 };
            let ready =
                poll(&mut [PollFd::new(&self.master, PollFlags::IN)], Some(&patience)).unwrap();
            let mut bytes = vec![0; 4096];
            let count = if ready == 0 { 0 } else { self.master.read(&mut bytes).unwrap_or(0) };
            assert_ne!(count, 0, "no {text:?} in {:?}", self.unread);
            bytes.truncate(count);
            self.unread += &String::from_utf8_lossy(&bytes);
        }
    }

    #[track_caller]
    fn see_status(&mut self, status: i32) -> &mut Self {
        self.see(PROMPT).press("echo status=$?.\n").see(&format!("status={status}.")).see(PROMPT)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.shell.kill().unwrap();
        self.shell.wait().unwrap();
    }
}

fn interrupt_and_quit_reach_the_command() {
    Terminal::running("echo ready; read a").press("\x03").see_status(128 + libc::SIGINT);
    Terminal::running("ulimit -c 0; echo ready; exec cat")
        .press("\x1c")
        .see_status(128 + libc::SIGQUIT);
    let mut terminal = Terminal::running(
        "trap \"echo caught; stop=1\" INT; echo ready; until [ $stop ]; do :; done; read a; exit $a",
    );
    terminal.press("\x03").see("caught").press("5\n").see_status(5);
}

fn suspend_and_fg_work() {
    let mut terminal = Terminal::running("echo ready; while read a; do echo got-$a; done; exit 4");
    for round in 0..3 {
        terminal.press("\x1a").see_status(128 + libc::SIGTSTP);
        terminal.press(&format!("fg\n{round}\n")).see(&format!("got-{round}"));
        // No person is quick enough to press the key again before the gate has been scheduled once.
        eventually(|| terminal.foreground_catches(libc::SIGTSTP));
    }
    terminal.press("\x04").see_status(4);
}

fn a_layer_can_be_removed_while_the_gate_is_suspended() {
    let script = "(trap \"\" TSTP; echo ready; until test -e go; do sleep 0.01; done; \
        rm -r deps && echo removed) & read a; exit $a";
    let mut terminal = Terminal::open();
    terminal.press(&format!("LAYER=deps $SUITE --gate sh -c '{script}'\n")).see("ready");
    terminal.press("\x1a").see_status(128 + libc::SIGTSTP);
    Project::new().file(".lychgate/copy/go", "");
    terminal.see("removed").press("fg\n4\n").see_status(4);
}

fn a_command_can_suspend_itself() {
    for stop in ["kill -TSTP 0", "kill -STOP $$"] {
        let mut terminal = Terminal::running(&format!("echo ready; {stop}; read a; exit $a"));
        terminal.see("Stopped").see(PROMPT).press("fg\n6\n").see_status(6);
    }
    // A script that started the gate stops with it.
    let mut terminal = Terminal::open();
    terminal
        .press("sh -c '$SUITE --gate sh -c \"kill -TSTP 0\"; exit 8'\n")
        .see("Stopped")
        .see(PROMPT);
    terminal.press("fg\n").see_status(8);
}

fn a_command_can_ignore_suspend() {
    Terminal::running("trap \"\" TSTP; echo ready; read a; exit $a")
        .press("\x1a")
        .press("3\n")
        .see_status(3);
}

fn a_background_job_waits_for_the_terminal() {
    let mut terminal = Terminal::open();
    terminal.press("$SUITE --gate sh -c 'read a; exit $a' &\n").see(PROMPT);
    terminal.press("until grep -q '^State:.T' /proc/$!/status; do sleep 0.01; done\n").see(PROMPT);
    terminal.press("fg\n2\n").see_status(2);
}

fn a_shell_inside_has_job_control() {
    let mut terminal = Terminal::open();
    terminal
        .press("sh -c '$SUITE --gate sh; echo ended-$?; read a; echo after-$a'\n")
        .press("PS1=inner:\n")
        .see("inner:");
    terminal
        .press("sh -c 'echo ready; read a; echo got-$a'\n")
        .see("ready")
        .press("\x1a")
        .see("inner:");
    terminal.press("fg\n1\n").see("got-1").see("inner:");
    terminal
        .press("kill -STOP $$\n")
        .see(PROMPT)
        .press("fg\n")
        .see("inner:")
        .press("uname -n\n")
        .see("lychgate");
    terminal.press("exit 3\n").see("ended-3").press("2\n").see("after-2");
}

fn the_terminal_has_a_name_and_a_size() {
    let script = "trap \"stty size < /dev/tty; exit\" WINCH; echo ready > $(tty); while :; do sleep 0.01; done";
    let mut terminal = Terminal::running(script);
    tcsetwinsize(&terminal.master, Winsize { ws_row: 31, ws_col: 97, ws_xpixel: 0, ws_ypixel: 0 })
        .unwrap();
    terminal.see("31 97");
}

fn the_terminal_cannot_be_typed_into() {
    // With a null argument, a request that gets past the filter fails in another way.
    let ask =
        |request: u64| format!("echo ready; echo =$(probe call {} 0 {request})=", libc::SYS_ioctl);
    for request in [0x5412, 0x1_0000_5412, 0x541C] {
        Terminal::running(&ask(request)).see(&format!("={}=", libc::EPERM));
    }
    Terminal::running(&ask(0x5413)).see(&format!("={}=", libc::EFAULT));
}

fn the_gates_process_group_cannot_be_killed() {
    let is_guarded = !Project::new().excludes("can signal the gate");
    let mut terminal = Terminal::open();
    terminal.press("sh -c '$SUITE --gate sh -c \"kill -KILL 0\"; exit 5'\n");
    terminal.see_status(if is_guarded { 5 } else { 128 + libc::SIGKILL });
}

fn a_piped_command_has_no_terminal() {
    // This process takes a terminal first, so that there is one to lose.
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    unlockpt(&master).unwrap();
    rustix::process::setsid().unwrap();
    let _slave = File::options()
        .read(true)
        .write(true)
        .open(ptsname(&master, Vec::new()).unwrap().to_str().unwrap())
        .unwrap();
    let project = Project::new();
    project.outside("echo > /dev/tty");
    project.refuses(&["echo > /dev/tty"]);
    assert!(!finish(project.script("kill -KILL 0")).0.success());
    // Closing it would hang up on this process.
    std::mem::forget(master);
}
