//! A `lychgate serve` with several addresses, and its log.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::{Project, eventually};

pub const ANY_PORT: &str = "127.0.0.1:0";

/// Dropping it is `kill -9`.
pub struct Serving {
    child: Child,
    /// By door, with `first` for the first line.
    pub urls: BTreeMap<String, String>,
    log: String,
}

/// A connection in plain HTTP, whose bytes the test chooses.
pub struct Line(pub BufReader<TcpStream>);

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

impl Project {
    /// `serve` at a free port, with the monitor at another.
    pub fn monitored(&self, more: &[&str]) -> Command {
        let args = [&["serve", "--listen", ANY_PORT, "--monitor-listen", ANY_PORT], more].concat();
        self.command(&args)
    }
}

impl Serving {
    pub fn start(project: &Project, command: &mut Command) -> Self {
        let log = project.outside("serve.log");
        let errors = std::fs::File::create(&log).unwrap();
        let mut child = command.stdout(Stdio::piped()).stderr(errors).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        // Every line comes in one write.
        let lines = String::from_utf8(output.fill_buf().unwrap().into()).unwrap();
        let urls = lines.lines().map(|line| {
            let (name, url) = line.split_once(" on ").unwrap();
            (name.replace("listening", "first").replace(" door", ""), url.into())
        });
        let serving = Self { child, urls: urls.collect(), log };
        assert!(lines.starts_with("listening on "), "{lines}{}", serving.log());
        serving
    }

    pub fn address(&self, door: &str) -> &str {
        self.urls[door].split_once("://").unwrap().1
    }

    pub fn connect(&self, door: &str) -> Line {
        let stream = TcpStream::connect(self.address(door)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        Line(BufReader::new(stream))
    }

    /// `request` is a method and a path, and any more headers on lines of their own.
    pub fn ask(&self, door: &str, request: &str, token: &str, body: &str) -> Answer {
        self.connect(door).send(request, token, body).answer()
    }

    pub fn get(&self, door: &str, path: &str) -> Answer {
        self.ask(door, &format!("GET {path}"), "", "")
    }

    pub fn metric(&self, series: &str) -> Option<f64> {
        let page = self.get("monitor", "/metrics").body;
        let name = format!("lychgate_{series} ");
        page.lines().find_map(|line| line.strip_prefix(&name)?.parse().ok())
    }

    pub fn await_metric(&self, series: &str, value: u32) {
        eventually(|| self.metric(series).filter(|found| *found == f64::from(value)));
    }

    /// The most memory that it has had resident.
    pub fn peak_mib(&self) -> usize {
        peak_mib(&self.child)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub fn terminate(&self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
    }

    pub fn exit(&mut self) -> ExitStatus {
        eventually(|| self.child.try_wait().unwrap())
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Line {
    pub fn send(self, request: &str, token: &str, body: &str) -> Self {
        self.head(request, token, body.len()).write(body.as_bytes())
    }

    pub fn head(self, request: &str, token: &str, body_bytes: usize) -> Self {
        let bearer = if token.is_empty() { "" } else { "\nauthorization: Bearer " };
        self.write(
            head_of(&format!("{request}\nhost: localhost{bearer}{token}"), body_bytes).as_bytes(),
        )
    }

    pub fn write(mut self, bytes: &[u8]) -> Self {
        self.0.get_mut().write_all(bytes).unwrap();
        self
    }

    /// A streamed body is left unread.
    pub fn answer(&mut self) -> Answer {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).unwrap(), 0, "it was closed after {head:?}");
        }
        let head = head.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        self.0.read_exact(&mut body).unwrap();
        Answer {
            status: head[9..12].parse().unwrap(),
            head,
            body: String::from_utf8(body).unwrap(),
        }
    }

    /// All that comes until the gate closes it.
    pub fn rest(mut self) -> String {
        let mut rest = String::new();
        self.0.read_to_string(&mut rest).unwrap();
        rest
    }
}

/// From a method and a path, and any headers on lines of their own.
pub fn head_of(request: &str, body_bytes: usize) -> String {
    let mut lines =
        Vec::from_iter(request.lines().filter(|line| !line.is_empty()).map(String::from));
    lines[0] += " HTTP/1.1";
    format!("{}\r\ncontent-length: {body_bytes}\r\n\r\n", lines.join("\r\n"))
}

/// The most memory that it has held.
pub fn peak_mib(child: &Child) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let kib = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    kib.parse::<usize>().unwrap() >> 10
}
