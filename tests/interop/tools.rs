//! Finding and running the outside programs.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Child, Command};

/// A child process, killed when this is dropped.
pub struct Running(pub Child);

pub fn opa() -> Command {
    Command::new(installed("OPA"))
}

pub fn python_program(name: &str) -> PathBuf {
    installed("PYTHON_VENV").join("bin").join(name)
}

/// From the environment that has what the examples need, and the OpenAPI validator.
pub fn examples_program(name: &str) -> PathBuf {
    installed("EXAMPLES_VENV").join("bin").join(name)
}

/// From the environment that has OTLP's definitions and Kubernetes's schemas.
pub fn serving_program(name: &str) -> PathBuf {
    installed("SERVING_VENV").join("bin").join(name)
}

pub fn verifier_python() -> Command {
    Command::new(installed("VERIFIER_PYTHON"))
}

pub fn prometheus() -> PathBuf {
    installed("PROMETHEUS")
}

pub fn node_modules() -> PathBuf {
    installed("NODE_MODULES")
}

/// A `PATH` of toolchains and coding agents that any user can run.
pub fn developer_path() -> OsString {
    installed("DEVELOPER_PATH").into()
}

pub fn conformance_node() -> PathBuf {
    installed("CONFORMANCE_NODE").join("node")
}

pub fn conformance_suite() -> PathBuf {
    installed("CONFORMANCE_MODULES").join("@modelcontextprotocol/conformance")
}

/// The folder of its programs.
pub fn postgres() -> PathBuf {
    installed("POSTGRES")
}

pub fn old_node() -> PathBuf {
    installed("OLD_NODE").join("node")
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl Drop for Running {
    fn drop(&mut self) {
        // These fail only if it has gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn installed(variable: &str) -> PathBuf {
    let path = std::env::var_os(variable);
    path.unwrap_or_else(|| panic!("{variable} is not set: run `cargo xtask interop`")).into()
}
