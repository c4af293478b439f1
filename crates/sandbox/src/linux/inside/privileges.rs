//! Giving up what the user namespace granted, for good.

use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{
    CapabilitiesSecureBits, CapabilitySet, CapabilitySets, remove_capability_from_bounding_set,
    set_capabilities, set_capabilities_secure_bits, set_no_new_privs,
};

use crate::Layer;
use crate::linux::failure::{During, Failure};

/// The keeper and the init are counted with the command's processes.
const OWN_PROCESSES: u64 = 2;

pub fn give_up(processes_max: u64) -> Result<(), Failure> {
    // The kernel counts per user namespace, so the user's other processes do not use this up.
    let ceiling = getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX);
    let limit = Some(processes_max.saturating_add(OWN_PROCESSES).min(ceiling));
    setrlimit(Resource::Nproc, Rlimit { current: limit, maximum: limit })
        .during(Layer::Privileges, "limit the number of processes")?;
    drop_capabilities().during(Layer::Privileges, "drop every capability")?;
    set_no_new_privs(true).during(Layer::Privileges, "give up new privileges")
}

fn drop_capabilities() -> io::Result<()> {
    // Otherwise user 0 would get them back with each new program.
    set_capabilities_secure_bits(
        CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED,
    )?;
    for bit in 0..u64::BITS {
        match remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            // Past the last capability that this kernel has.
            Err(Errno::INVAL) => break,
            removed => removed?,
        }
    }
    let none = CapabilitySet::empty();
    Ok(set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?)
}
