//! `lychgate login`, with the test in the place of the browser.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use super::Project;

/// A login that has printed its address, or has failed before that.
pub struct Login {
    child: Child,
    output: BufReader<ChildStdout>,
    pub url: String,
}

impl Project {
    /// What it said: `Ok` if the login worked.
    pub fn login(&self, args: &[&str]) -> Result<String, String> {
        Login::start(self.command(&[&["login", "--no-browser"], args].concat())).browse()
    }
}

impl Login {
    pub fn start(mut command: Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (mut output, mut url) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        output.read_line(&mut url).unwrap();
        Self { child, output, url: url.trim().into() }
    }

    /// Opens the address, and follows its redirect.
    pub fn browse(mut self) -> Result<String, String> {
        // As under a script: the end of its input must not end the wait.
        self.child.stdin.take();
        if !self.url.is_empty() {
            assert_eq!(get(&self.approve()).0, 200);
        }
        self.finish()
    }

    /// Opens the address, and gives where it redirects to.
    pub fn approve(&self) -> String {
        let (status, location) = get(&self.url);
        assert_eq!(status, 302, "{}", self.url);
        location.unwrap()
    }

    pub fn paste(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn finish(mut self) -> Result<String, String> {
        let said = std::io::read_to_string(self.child.stderr.take().unwrap()).unwrap()
            + &std::io::read_to_string(&mut self.output).unwrap();
        if self.child.wait().unwrap().success() { Ok(said) } else { Err(said) }
    }
}

impl Drop for Login {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The status, and where it redirects to.
pub fn get(url: &str) -> (u16, Option<String>) {
    assert!(url.starts_with("http://127.0.0."), "{url}");
    let config = ureq::get(url).config().proxy(None).max_redirects(0).http_status_as_error(false);
    let reply = config.build().call().unwrap();
    (reply.status().as_u16(), reply.headers().get("location").map(|to| to.to_str().unwrap().into()))
}
