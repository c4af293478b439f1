//! A made-up home with a workspace in it, and ways to run scripts inside and outside the sandbox.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, thread};

use lychgate_sandbox::{Layout, Mount, Sandbox, Spec, Staged, Stdio, exit_like, start, view};

use super::layers::layered;

pub struct Project {
    pub home: PathBuf,
    pub layout: Layout,
}

impl Project {
    pub fn new() -> Self {
        let home = PathBuf::from(env::var_os("HOME").unwrap());
        let layout = Layout {
            workspace: home.join("work"),
            private_home: home.join(".lychgate/homes/work"),
            secret: vec![home.join(".lychgate")],
            ..Layout::default()
        };
        fs::create_dir_all(&layout.workspace).unwrap();
        fs::create_dir_all(&layout.private_home).unwrap();
        Self { home, layout }
    }

    /// Writes a file at a path from the home. One that starts with `#!` is made executable.
    pub fn file(&self, path: &str, text: &str) -> PathBuf {
        let path = self.home.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        if text.starts_with("#!") {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        path
    }

    /// Copies the workspace as it is now, to be seen in its place. Returns the copy.
    pub fn stage(&mut self) -> PathBuf {
        self.outside("cp -a . ~/.lychgate/copy");
        let copy = self.home.join(".lychgate/copy");
        let copies = [(self.layout.workspace.clone(), copy.clone())].into();
        self.layout.staged = Some(Staged { copies, ..Staged::default() });
        copy
    }

    /// This program is there as `probe`.
    pub fn spec(&self, command: &[&str], stdio: Stdio) -> Spec {
        let mut view = view(&self.layout).unwrap();
        let text = |to: &str, text: &str, executable| Mount::Text {
            to: to.into(),
            text: text.into(),
            executable,
        };
        view.mounts.extend([
            Mount::Read { from: env::current_exe().unwrap(), to: "/run/test/suite".into() },
            text("/run/test/probe", "#!/bin/sh\nexec /run/test/suite --probe \"$@\"\n", true),
            text("/etc/hosts", "127.0.0.1 localhost lychgate\n", false),
        ]);
        view.env.get_mut("PATH").unwrap().push_str(":/run/test");
        Spec {
            command: command.iter().map(Into::into).collect(),
            folder: self.layout.workspace.clone(),
            env: view.env,
            mounts: view.mounts,
            listen: Vec::new(),
            processes_max: 200,
            stdio,
        }
    }

    pub fn script(&self, script: &str) -> Spec {
        self.spec(&["sh", "-ec", script], Stdio::Piped { stderr: tempfile::tempfile().unwrap() })
    }

    /// Runs a script inside, which must succeed, and returns what it printed.
    #[track_caller]
    pub fn inside(&self, script: &str) -> String {
        let (status, output, errors) = finish(self.script(script));
        assert!(status.success(), "inside, {script}\n{status}: {output}{errors}");
        output
    }

    /// Each script must fail, and not for want of a program.
    #[track_caller]
    pub fn refuses(&self, scripts: &[&str]) {
        for script in scripts {
            let (status, output, errors) = finish(self.script(script));
            assert!(
                !matches!(status.code(), Some(0 | 127)),
                "inside, {script}\n{status}: {output}{errors}"
            );
        }
    }

    #[track_caller]
    pub fn outside(&self, script: &str) -> String {
        let output = Command::new("sh")
            .args(["-ec", script])
            .current_dir(&self.layout.workspace)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "outside, {script}\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }

    pub fn excludes(&self, words: &str) -> bool {
        view(&self.layout)
            .unwrap()
            .exclusions
            .iter()
            .any(|exclusion| exclusion.what.contains(words))
    }
}

/// Runs to the end, and returns the status, the output and the errors.
pub fn finish(spec: Spec) -> (ExitStatus, String, String) {
    let Stdio::Piped { stderr } = &spec.stdio else { panic!("not piped") };
    let mut errors = stderr.try_clone().unwrap();
    let Sandbox { stdin, stdout, handle, .. } = start(spec).unwrap();
    drop(stdin);
    let output = io::read_to_string(File::from(stdout.unwrap())).unwrap();
    let status = handle.wait().unwrap();
    errors.rewind().unwrap();
    (status, output.trim_end().to_owned(), io::read_to_string(errors).unwrap())
}

/// Starts a command, and returns once it has printed a line.
pub fn start_ready(spec: Spec) -> Sandbox {
    let sandbox = start(spec).unwrap();
    let stdout = File::from(sandbox.stdout.as_ref().unwrap().try_clone().unwrap());
    assert_ne!(BufReader::new(stdout).read_line(&mut String::new()).unwrap(), 0);
    sandbox
}

/// The least that `lychgate run` does. With `LAYER` set, that folder is a layer of a staged workspace.
pub fn gate(command: &[&str]) -> ! {
    extern "C" fn survive(_: libc::c_int) {}
    for signal in [libc::SIGINT, libc::SIGQUIT] {
        #[expect(unsafe_code, reason = "std cannot handle a signal")]
        // SAFETY: the handler does nothing.
        unsafe {
            libc::signal(signal, survive as extern "C" fn(libc::c_int) as libc::sighandler_t)
        };
    }
    let project = env::var("LAYER").map_or_else(|_| Project::new(), |path| layered(&path).0);
    let spec = project.spec(command, Stdio::Inherit);
    let sandbox = thread::spawn(|| start(spec)).join().unwrap().unwrap();
    exit_like(sandbox.handle.wait().unwrap())
}

pub fn suite() -> String {
    env::current_exe().unwrap().to_str().unwrap().to_owned()
}

/// Whether any process on the host has this in its command line.
pub fn is_running(mark: &str) -> bool {
    let has_mark = |process: &Path| {
        fs::read_to_string(process.join("cmdline")).is_ok_and(|line| line.contains(mark))
    };
    fs::read_dir("/proc").unwrap().flatten().any(|entry| has_mark(&entry.path()))
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(10), "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}
