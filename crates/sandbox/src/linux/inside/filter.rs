//! Turns the table of refused calls into one seccomp program, and writes the one that reports `rmdir`.

use std::io;
use std::mem::offset_of;
use std::os::fd::OwnedFd;

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW,
    SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_USER_NOTIF, c_long, seccomp_data,
    sock_filter,
};

use super::calls::{RULES, Test};
use crate::Layer;
use crate::linux::failure::{During, Failure};
use crate::linux::sys;

/// The kernel's `AUDIT_ARCH_*` for this build. All three are little-endian.
const ARCHITECTURE: Option<u32> = if cfg!(target_endian = "big") {
    None
} else if cfg!(target_arch = "x86_64") {
    Some(0xC000_003E)
} else if cfg!(target_arch = "aarch64") {
    Some(0xC000_00B7)
} else if cfg!(target_arch = "riscv64") {
    Some(0xC000_00F3)
} else {
    None
};

/// The x32 calls share x86-64's architecture value, and are numbered from here.
const X32_CALLS: u32 = 0x4000_0000;

/// The calls that remove a folder.
const REMOVALS: &[(c_long, &[Test])] = &[
    (libc::SYS_unlinkat, &[Test::HasBits(2, libc::AT_REMOVEDIR)]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rmdir, &[]),
];

/// Puts the calling thread and its descendants under the filter.
pub fn filter_calls() -> Result<(), Failure> {
    compile()
        .and_then(|mut program| sys::install_filter(&mut program))
        .during(Layer::Seccomp, "install the system call filter")
}

/// Adds a filter that holds each removal of a folder until it is answered on the returned descriptor.
/// It need not look at the architecture, since the kernel obeys the strictest filter.
pub fn report_removals() -> io::Result<OwnedFd> {
    let mut program = vec![load(offset_of!(seccomp_data, nr))?];
    for (call, when) in REMOVALS {
        program.extend(clause(*call, when, SECCOMP_RET_USER_NOTIF)?);
    }
    program.push(finish(SECCOMP_RET_ALLOW)?);
    sys::install_reporting_filter(&mut program)
}

fn compile() -> io::Result<Vec<sock_filter>> {
    let architecture =
        ARCHITECTURE.ok_or_else(|| io::Error::other("this processor is not supported"))?;
    // Another architecture numbers its calls differently, so no rule would mean what it says.
    let mut program = vec![
        load(offset_of!(seccomp_data, arch))?,
        jump(BPF_JEQ, architecture, 1, 0)?,
        finish(SECCOMP_RET_KILL_PROCESS)?,
        load(offset_of!(seccomp_data, nr))?,
        jump(BPF_JGE, X32_CALLS, 0, 1)?,
        finish(SECCOMP_RET_ERRNO | libc::ENOSYS.cast_unsigned())?,
    ];
    for rule in RULES {
        for call in rule.calls {
            program.extend(clause(
                *call,
                rule.when,
                SECCOMP_RET_ERRNO | rule.errno.cast_unsigned(),
            )?);
        }
    }
    program.push(finish(SECCOMP_RET_ALLOW)?);
    Ok(program)
}

/// Starts and, unless it applies, ends with the call's number in the accumulator. It is built from
/// its end, so that each test knows how far it is to the way out.
fn clause(call: c_long, when: &[Test], action: u32) -> io::Result<Vec<sock_filter>> {
    let mut backwards = vec![finish(action)?];
    for test in when.iter().rev() {
        let (Test::Is(index, _) | Test::IsNoneOf(index, _) | Test::HasBits(index, _)) = test;
        match test {
            Test::Is(_, value) => {
                backwards.push(jump(BPF_JEQ, value.cast_unsigned(), 0, backwards.len())?)
            }
            Test::HasBits(_, bits) => {
                backwards.push(jump(BPF_JSET, bits.cast_unsigned(), 0, backwards.len())?)
            }
            Test::IsNoneOf(_, values) => {
                for value in *values {
                    backwards.push(jump(BPF_JEQ, value.cast_unsigned(), backwards.len(), 0)?);
                }
            }
        }
        backwards.push(load(offset_of!(seccomp_data, args) + index * size_of::<u64>())?);
    }
    if !when.is_empty() {
        backwards.insert(0, load(offset_of!(seccomp_data, nr))?);
    }
    backwards.push(jump(BPF_JEQ, narrow(call)?, 0, backwards.len())?);
    backwards.reverse();
    Ok(backwards)
}

fn load(offset: usize) -> io::Result<sock_filter> {
    Ok(sock_filter { code: narrow(BPF_LD | BPF_W | BPF_ABS)?, jt: 0, jf: 0, k: narrow(offset)? })
}

fn jump(test: u32, k: u32, if_true: usize, if_false: usize) -> io::Result<sock_filter> {
    Ok(sock_filter {
        code: narrow(BPF_JMP | test | BPF_K)?,
        jt: narrow(if_true)?,
        jf: narrow(if_false)?,
        k,
    })
}

fn finish(action: u32) -> io::Result<sock_filter> {
    Ok(sock_filter { code: narrow(BPF_RET | BPF_K)?, jt: 0, jf: 0, k: action })
}

fn narrow<Narrow: TryFrom<Wide>, Wide>(value: Wide) -> io::Result<Narrow> {
    Narrow::try_from(value).map_err(|_| io::Error::other("a rule does not fit in a filter"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs the program as the kernel would.
    fn verdict(architecture: u32, call: u32, arguments: [u32; 3]) -> u32 {
        let [first, second, third] = arguments;
        let data = [call, architecture, 0, 0, first, !0, second, !0, third, !0];
        let program = compile().unwrap();
        let (mut next, mut accumulator) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[next];
            next += 1;
            let holds = match u32::from(code) {
                BPF_RET => return k,
                code if code == BPF_JMP | BPF_JEQ => accumulator == k,
                code if code == BPF_JMP | BPF_JGE => accumulator >= k,
                code if code == BPF_JMP | BPF_JSET => accumulator & k != 0,
                _ => {
                    accumulator = data[k as usize / 4];
                    continue;
                }
            };
            next += usize::from(if holds { jt } else { jf });
        }
    }

    #[test]
    fn the_program_says_what_the_table_says() {
        let values = [0, 1, 2, 4, 6, 10, 16, 40, 132, 0x5412, 0x5413, 0x541C, 0x1000_0011];
        let tested =
            |call| RULES.iter().any(|rule| rule.calls.contains(&call) && !rule.when.is_empty());
        for call in 0..500 {
            let values = if tested(call) { &values[..] } else { &values[..1] };
            let pairs = values.iter().flat_map(|a| values.iter().map(move |b| (*a, *b)));
            for arguments in pairs.flat_map(|(a, b)| values.iter().map(move |c| [a, b, *c])) {
                let holds = |test: &Test| match test {
                    Test::Is(index, value) => arguments[*index] == *value,
                    Test::IsNoneOf(index, values) => !values.contains(&arguments[*index]),
                    Test::HasBits(index, bits) => arguments[*index] & bits != 0,
                };
                let rule = RULES
                    .iter()
                    .find(|rule| rule.calls.contains(&call) && rule.when.iter().all(holds));
                assert_eq!(
                    verdict(
                        ARCHITECTURE.unwrap(),
                        narrow(call).unwrap(),
                        arguments.map(i32::cast_unsigned)
                    ),
                    rule.map_or(SECCOMP_RET_ALLOW, |rule| SECCOMP_RET_ERRNO
                        | rule.errno.cast_unsigned()),
                    "call {call} {arguments:?}: {:?}",
                    rule.map(|rule| rule.reason),
                );
            }
        }
    }

    #[test]
    fn foreign_calls_never_run() {
        const I386: u32 = 0x4000_0003;
        assert_eq!(verdict(I386, 1, [0; 3]), SECCOMP_RET_KILL_PROCESS);
        assert_ne!(verdict(ARCHITECTURE.unwrap(), X32_CALLS + 1, [0; 3]), SECCOMP_RET_ALLOW);
    }
}
