//! Running other programs: to their end, in the background, or under measurement.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

const MEMORY_SAMPLE_INTERVAL: Duration = Duration::from_millis(5);

/// Each method fails unless the program starts and, if it is waited for, succeeds.
pub trait Run {
    fn run(&mut self) -> Result<()>;
    /// Its standard output, trimmed.
    fn read(&mut self) -> Result<String>;
    /// Starts it with its standard output piped.
    fn start(&mut self) -> Result<Running>;
}

/// A child process, killed when this is dropped.
pub struct Running {
    child: Child,
    name: String,
    started: Instant,
}

pub struct Measured {
    pub output: String,
    pub elapsed: Duration,
    pub peak_mib: f64,
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot start {}", name(self)))?;
        ensure!(status.success(), "{} failed ({status})", name(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.output().with_context(|| format!("cannot start {}", name(self)))?;
        let [out, err] = [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
        ensure!(output.status.success(), "{} failed ({})\n{out}{err}", name(self), output.status);
        Ok(out.trim().into())
    }

    fn start(&mut self) -> Result<Running> {
        let (name, started) = (name(self), Instant::now());
        let child = self.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        Ok(Running { child: child.with_context(|| format!("cannot start {name}"))?, name, started })
    }
}

impl Running {
    pub fn first_line(&mut self) -> Result<String> {
        let mut line = String::new();
        BufReader::new(self.child.stdout.as_mut().context("no output")?).read_line(&mut line)?;
        Ok(line.trim().into())
    }

    pub fn has_exited(&mut self) -> Result<bool> {
        Ok(self.child.try_wait()?.is_some())
    }

    /// The most memory that it has had resident so far.
    pub fn peak_mib(&self) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(peak.context("no peak memory is reported")?.trim().parse::<f64>()? / 1_024.0)
    }

    /// Stops it as Ctrl-C would, and gives its output.
    pub fn interrupt(mut self) -> Result<String> {
        ensure!(!self.has_exited()?, "{} stopped early", self.name);
        kill_process(Pid::from_child(&self.child), Signal::INT)?;
        self.finish()
    }

    /// Waits for it. The kernel's high-water mark goes when the process does, so the peak is as of
    /// the last sample before that.
    pub fn measure(mut self) -> Result<Measured> {
        let stdout = self.child.stdout.take().context("no output")?;
        let reader = std::thread::spawn(move || std::io::read_to_string(stdout));
        let mut peak_mib = self.peak_mib()?;
        while !self.has_exited()? {
            peak_mib = self.peak_mib().unwrap_or(peak_mib);
            sleep(MEMORY_SAMPLE_INTERVAL);
        }
        let elapsed = self.started.elapsed();
        let output = reader.join().ok().context("its output was lost")??;
        Ok(Measured { elapsed, output: self.succeeded(output)?, peak_mib })
    }

    pub fn finish(mut self) -> Result<String> {
        let mut output = String::new();
        self.child.stdout.take().context("no output")?.read_to_string(&mut output)?;
        self.succeeded(output)
    }

    fn succeeded(&mut self, output: String) -> Result<String> {
        let status = self.child.wait()?;
        ensure!(status.success(), "{} failed ({status})\n{output}", self.name);
        Ok(output)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // These fail only if it has gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn name(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    format!("`{}`", Vec::from_iter(words.map(|word| word.to_string_lossy())).join(" "))
}
