//! Every system but Linux: no sandbox can be made, so nothing starts.

use std::convert::Infallible;
use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use miette::Diagnostic;

use crate::{Aims, Check, Layout, Sandbox, SandboxError, Spec, Topology, View};

pub fn enter_if_child() {}

pub fn view(_: &Layout) -> Result<View, SandboxError> {
    Err(SandboxError::Unsupported)
}

pub fn outside_repository(_: &Path) -> Result<Option<PathBuf>, SandboxError> {
    Err(SandboxError::Unsupported)
}

pub fn guarded_paths(_: &Path, _: &[PathBuf]) -> Result<Vec<PathBuf>, SandboxError> {
    Err(SandboxError::Unsupported)
}

pub fn sync_file_system(_: impl AsFd) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn start(_: Spec) -> Result<Sandbox, SandboxError> {
    Err(SandboxError::Unsupported)
}

pub fn topology() -> io::Result<Topology> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn try_filters() -> std::collections::BTreeMap<String, bool> {
    Default::default()
}

pub fn try_canaries(_: &Aims) -> String {
    String::new()
}

pub fn doctor() -> Vec<Check> {
    let error = SandboxError::Unsupported;
    let fix = error.help().map(|help| help.to_string());
    vec![Check { name: "system", passed: false, detail: error.to_string(), fix }]
}

/// No value of this type exists here.
#[derive(Debug)]
pub struct Handle(Infallible);

impl Handle {
    pub fn wait(&self) -> io::Result<ExitStatus> {
        match self.0 {}
    }

    pub fn signal(&self, _: i32) {
        match self.0 {}
    }

    pub fn connect(&self, _: u16) -> io::Result<TcpStream> {
        match self.0 {}
    }
}

/// No value of this type exists here.
#[derive(Debug)]
pub struct Watch(Infallible);

impl Watch {
    pub fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn add(&self, _: &Path) -> io::Result<()> {
        match self.0 {}
    }

    pub fn drain(&self) -> bool {
        match self.0 {}
    }
}

impl AsRawFd for Watch {
    fn as_raw_fd(&self) -> RawFd {
        match self.0 {}
    }
}

/// No value of this type exists here.
pub struct Canaries {
    pub aims: Aims,
    never: Infallible,
}

impl Canaries {
    pub fn set(_: &Path) -> io::Result<Self> {
        Err(io::Error::other(SandboxError::Unsupported))
    }

    pub fn reached(self, _: &str) -> Vec<(&'static str, bool)> {
        match self.never {}
    }
}
