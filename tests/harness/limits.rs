//! Tries a limit from both sides, with the gate under a cap on memory and time.

use std::io::Write;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::serving::{ANY_PORT, Line, Serving, head_of};
use super::{Project, without_proxies};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
/// Generous, since the build is not optimised and the machine may be busy.
pub const TIME_MAX: Duration = Duration::from_secs(300);

/// A gate with a monitor and a proxy, and an agent's token.
pub struct Rig {
    pub gate: Serving,
    pub project: Project,
    pub token: String,
}

/// Its name; a size that works, and what that is told; a size far over, and what that is told; and
/// how to try a size.
pub type Limit<'a> = (&'a str, (usize, &'a str), (usize, &'a str), &'a dyn Fn(usize) -> String);

impl Rig {
    pub fn new(toml: &str, policy: &str, more: &[&str]) -> Self {
        Self::of(Project::new(toml, policy), more)
    }

    pub fn of(project: Project, more: &[&str]) -> Self {
        let mut command =
            without_proxies(project.monitored(&[&["--proxy-listen", ANY_PORT], more].concat()));
        Self { token: project.token("bot"), gate: Serving::start(&project, &mut command), project }
    }

    /// The gate may never have held more than `peak_mib`.
    pub fn try_limits(&self, peak_mib: usize, limits: &[Limit<'_>]) {
        for limit in limits {
            try_limit(limit);
            let peak = self.gate.peak_mib();
            println!("  peak so far: {peak} MiB");
            assert!(peak <= peak_mib, "{}: the gate took {peak} MiB", limit.0);
        }
    }

    pub fn connect(&self, door: &str) -> Line {
        let line = self.gate.connect(door);
        line.0.get_ref().set_read_timeout(Some(TIME_MAX)).unwrap();
        line.0.get_ref().set_write_timeout(Some(TIME_MAX)).unwrap();
        line
    }

    /// The status and the body. The gate may answer before it has read everything.
    pub fn send(&self, door: &str, head: &str, body: &[u8]) -> String {
        let (mut line, head) = (self.connect(door), head_of(head, body.len()));
        let _ =
            [head.as_bytes(), body].iter().try_for_each(|part| line.0.get_mut().write_all(part));
        let answer = line.answer();
        format!("{} {}", answer.status, answer.body)
    }

    /// `path` may be followed by more headers, on lines of their own.
    pub fn post(&self, path: &str, token: &str, body: impl ToString) -> String {
        let head = format!("POST {path}\nauthorization: Bearer {token}");
        self.send("first", &head, body.to_string().as_bytes())
    }

    /// `args` is the text of an object.
    pub fn propose(&self, token: &str, args: impl ToString) -> String {
        self.post("/v1/intents", token, refund(args))
    }

    pub fn token_for(&self, holder: &str, name: &str) -> String {
        self.project.ok(&["token", "create", holder, name])
    }
}

pub fn try_limit((name, under, over, send): &Limit<'_>) {
    for (size, told) in [under, over] {
        let began = Instant::now();
        let (answer, took) = (send(*size), began.elapsed());
        println!("{name}, at {size}: {took:.1?}");
        assert!(answer.contains(told), "{name}, at {size}: {answer:.2000}");
        assert!(took < TIME_MAX, "{name}, at {size}: it took {took:?}");
    }
}

pub fn refund(args: impl ToString) -> String {
    format!(r#"{{"target":"billing","operation":"refund","args":{}}}"#, args.to_string())
}

pub fn text(bytes: usize) -> String {
    "x".repeat(bytes)
}

/// A list of objects, which take the most memory for their size.
pub fn objects(count: usize) -> String {
    format!("[{}0]", r#"{"":0},"#.repeat(count))
}

/// The body of what [`Rig::send`] gave.
pub fn body_of(answer: &str) -> Value {
    serde_json::from_str(&answer[4..]).unwrap_or_else(|_| json!(answer))
}

/// Sends up to `count` times, and gives the first answer that lacks `works`, or else the last.
pub fn repeat(count: usize, works: &str, mut send: impl FnMut(usize) -> String) -> String {
    let mut answers = (0..count).map(|n| (n + 1 == count, send(n)));
    answers.find(|(is_last, answer)| *is_last || !answer.contains(works)).unwrap().1
}
