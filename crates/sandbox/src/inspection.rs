//! What is found by looking at a running sandbox, as against what was planned for it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// One process's surroundings, as the kernel reports them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Topology {
    /// The identity of each, by its kind.
    pub namespaces: BTreeMap<String, String>,
    /// Whether each is up.
    pub interfaces: BTreeMap<String, bool>,
    pub listeners: Vec<SocketAddr>,
    pub mounts: Vec<Mounted>,
    /// Those that it inherited, with what each leads to.
    pub descriptors: BTreeMap<u32, String>,
    /// How many it can see, itself included.
    pub processes: usize,
    /// The bits of all five sets.
    pub capabilities: u64,
    pub no_new_privileges: bool,
    /// How many seccomp filters it is under.
    pub filters: u64,
    /// From [`crate::try_filters`], and empty without that.
    pub refused_calls: BTreeMap<String, bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mounted {
    pub path: String,
    /// The type of file system.
    pub kind: String,
    pub device: String,
    pub is_writable: bool,
    /// Whether a later mount hides it, so that no path leads there.
    pub is_covered: bool,
    /// Whether mounts pass between it and some other place.
    pub propagates: bool,
}

/// Where a set of canaries is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Aims {
    pub tcp: SocketAddr,
    pub udp: SocketAddr,
    pub folder: PathBuf,
}

impl Aims {
    pub fn shown(&self) -> PathBuf {
        self.folder.join("shown")
    }
}
