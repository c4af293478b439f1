//! The servers of the proxy benchmark: an nginx origin, and the peers that stand in front of it.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::{isolated, scratch};
use crate::process::{Run, Running};
use crate::tools;

pub const HOST: &str = "origin.test";
/// What the origin serves: each file's name and size.
pub const SMALL: (&str, u64) = ("small", 1_024);
pub const LARGE: (&str, u64) = ("large", 500_000_000);
const START_TIME_MAX: Duration = Duration::from_secs(30);

/// The origin's files, its certificate, and the authority that signed that.
pub struct Site(TempDir);

pub struct Server {
    pub address: SocketAddr,
    _process: Running,
}

impl Site {
    pub fn new() -> Result<Self> {
        let site = Self(scratch()?);
        for (name, bytes) in [SMALL, LARGE] {
            File::create(site.folder().join(name))?.set_len(bytes)?;
        }
        let key = "req -x509 -days 2 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        let authority = "-subj /CN=authority -keyout ca.key -out ca.pem";
        let server = format!(
            "-subj /CN={HOST} -keyout site.key -out site.pem -CA ca.pem -CAkey ca.key \
             -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{HOST},IP:127.0.0.1"
        );
        for rest in [authority, &server] {
            site.command("openssl").args(key.split(' ')).args(rest.split(' ')).read()?;
        }
        Ok(site)
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn authority(&self) -> PathBuf {
        self.folder().join("ca.pem")
    }

    /// Runs in the site's folder, which is also its home.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut command = isolated(program.as_ref(), self.folder(), path);
        command.current_dir(self.folder());
        command
    }

    pub fn origin(&self) -> Result<Server> {
        self.nginx("", "root .;")
    }

    pub fn nginx_before(&self, origin: &Server) -> Result<Server> {
        let upstream = format!(
            "upstream origin {{ server {}; keepalive 64; keepalive_requests 1000000000; }}",
            origin.address
        );
        let location = format!(
            "proxy_pass https://origin; proxy_http_version 1.1; proxy_set_header Connection '';
             proxy_ssl_verify on; proxy_ssl_trusted_certificate ca.pem; proxy_ssl_name {HOST};
             proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k;"
        );
        self.nginx(&upstream, &location)
    }

    /// In reverse mode, which like the gate needs no proxy setting in the client. It logs nothing.
    pub fn mitmproxy_before(&self, origin: &Server) -> Result<Server> {
        let address = free_address()?;
        let mut command = self.command(tools::mitmdump()?);
        command.args(["--quiet", "--set", "ssl_verify_upstream_trusted_ca=ca.pem", "--mode"]);
        Server::start(command.arg(format!("reverse:https://{}@{address}", origin.address)), address)
    }

    /// One process, so that killing it leaves no worker behind. With no workers `user` changes
    /// nothing, but its default names a group that some systems lack.
    fn nginx(&self, upstream: &str, location: &str) -> Result<Server> {
        let address = free_address()?;
        let name = format!("nginx-{}", address.port());
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {name}.tmp;"))
            .concat();
        let config = format!(
            "daemon off; master_process off; user root root; pid {name}.pid; events {{}}
             http {{
               access_log off; keepalive_requests 1000000000; {temporary} {upstream}
               server {{
                 listen {address} ssl; ssl_certificate site.pem; ssl_certificate_key site.key;
                 location / {{ {location} }}
               }}
             }}"
        );
        fs::write(self.folder().join(&name), config)?;
        let mut command = self.command(tools::nginx()?);
        Server::start(command.args(["-e", "stderr", "-c", &name, "-p"]).arg(self.folder()), address)
    }
}

impl Server {
    pub fn origin(&self) -> String {
        format!("https://{}", self.address)
    }

    fn start(command: &mut Command, address: SocketAddr) -> Result<Self> {
        let (mut process, deadline) = (command.start()?, Instant::now() + START_TIME_MAX);
        while TcpStream::connect(address).is_err() {
            let may_start = !process.has_exited()? && Instant::now() < deadline;
            ensure!(may_start, "{} did not start", command.get_program().display());
            sleep(Duration::from_millis(20));
        }
        Ok(Self { address, _process: process })
    }
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}
