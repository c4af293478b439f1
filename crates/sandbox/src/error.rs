//! Why a sandbox did not start.

use std::fmt;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum SandboxError {
    #[error("the sandbox needs Linux")]
    #[diagnostic(
        code("sandbox-unsupported"),
        help("run Lychgate in a Linux virtual machine, or use the gate without `lychgate run`")
    )]
    Unsupported,

    #[error("the sandbox did not start ({layer}): cannot {step}: {cause}")]
    #[diagnostic(code("sandbox-failed"), help("{fix}"))]
    Layer { layer: Layer, step: String, cause: String, fix: String },

    #[error("command {command:?} is not found in the sandbox")]
    #[diagnostic(
        code("command-not-found"),
        help(
            "check the name; if it or its interpreter is installed, add that folder to `read` in [sandbox]"
        )
    )]
    NotFound { command: String },

    #[error("cannot run {command:?} in the sandbox: {cause}")]
    #[diagnostic(code("command-not-runnable"), help("check that it is an executable program"))]
    NotRunnable { command: String, cause: String },

    #[error("{path:?} cannot be a workspace, since {reason}")]
    #[diagnostic(code("workspace-refused"), help("run from a project's own folder"))]
    Workspace { path: PathBuf, reason: &'static str },

    #[error("cannot grant {path:?} to the sandbox: {reason}")]
    #[diagnostic(code("grant-refused"), help("correct or remove it under `read` in [sandbox]"))]
    Grant { path: PathBuf, reason: String },

    #[error("cannot examine {path:?} for the sandbox: {cause}")]
    #[diagnostic(code("path-unreadable"), help("check that it exists and that you may read it"))]
    Unreadable { path: PathBuf, cause: io::Error },
}

impl SandboxError {
    /// Whether a shell would have said "command not found".
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::NotFound { .. })
    }
}

/// The layers of a sandbox, in the order in which they are applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Layer {
    Launch,
    Namespaces,
    Network,
    Files,
    Overlay,
    Privileges,
    Landlock,
    Seccomp,
}

impl Layer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Launch => "launch",
            Self::Namespaces => "namespaces",
            Self::Network => "network",
            Self::Files => "file system",
            Self::Overlay => "overlay",
            Self::Privileges => "privileges",
            Self::Landlock => "Landlock",
            Self::Seccomp => "seccomp",
        }
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
