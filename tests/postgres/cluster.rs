//! A PostgreSQL cluster of one's own, on loopback. The tests and `cargo xtask` share this file.

use std::io::{Error, Result};
use std::net::TcpListener;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

/// The server will not run as root.
const NOBODY: u32 = 65_534;

/// It stops when this is dropped. Its user `gate` needs no password.
pub struct Cluster {
    programs: PathBuf,
    folder: TempDir,
    pub port: u16,
}

impl Cluster {
    /// `settings` are lines of `postgresql.conf`.
    pub fn start(programs: &Path, settings: &str) -> Result<Self> {
        // The usual temporary folder may be in memory, where a sync is free.
        let folder = TempDir::with_prefix_in("lychgate-postgres-", "/var/tmp")?;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let cluster = Self { programs: programs.into(), folder, port };
        own(cluster.folder.path())?;
        let options =
            ["--username=gate", "--auth=trust", "--no-sync", "--no-locale", "--encoding=UTF8"];
        cluster.run("initdb", &options)?;
        let place =
            format!("listen_addresses = '127.0.0.1'\nport = {port}\nunix_socket_directories = ''");
        cluster.write("postgresql.conf", &format!("{place}\n{settings}\n"))?;
        cluster.control(&["start"]).map(|()| cluster)
    }

    pub fn url(&self) -> String {
        format!("postgres://gate@127.0.0.1:{}/postgres", self.port)
    }

    /// Runs `pg_ctl`, and waits for it.
    pub fn control(&self, words: &[&str]) -> Result<()> {
        self.run("pg_ctl", &[&["--wait", "--timeout=300", "--log=log"], words].concat()).map(drop)
    }

    /// What the statements give, as bare text.
    pub fn sql(&self, statements: &str) -> Result<String> {
        self.run("psql", &["-X", "-At", "-v", "ON_ERROR_STOP=1", "-c", statements, &self.url()])
    }

    /// Writes a file in its data folder.
    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        use std::os::unix::fs::PermissionsExt;
        let path = self.folder.path().join("data").join(name);
        std::fs::write(&path, text)?;
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o600))?;
        own(&path)
    }

    fn run(&self, program: &str, words: &[&str]) -> Result<String> {
        let mut command = Command::new(self.programs.join(program));
        command.args(words).env_clear().env("PGDATA", "data").current_dir(&self.folder);
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        let output = command.stdin(Stdio::null()).output()?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).trim().into());
        }
        let log = std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        let last = Vec::from_iter(log.lines().rev().take(5)).join("\n");
        Err(Error::other(format!("{program}: {}\n{last}", String::from_utf8_lossy(&output.stderr))))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // It may have been stopped already.
        let _ = self.control(&["stop", "--mode=immediate"]);
    }
}

fn own(path: &Path) -> Result<()> {
    let nobody = rustix::process::geteuid().is_root().then_some(NOBODY);
    chown(path, nobody, nobody)
}
