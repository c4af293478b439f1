//! The system calls that are refused inside. Everything else is left to the other layers.

use libc::{c_int, c_long};

use self::Test::{HasBits, Is, IsNoneOf};

pub struct Rule {
    pub calls: &'static [c_long],
    /// The rule applies when all of these hold.
    pub when: &'static [Test],
    pub errno: c_int,
    #[cfg_attr(not(test), expect(dead_code, reason = "written for the reader of this table"))]
    pub reason: &'static str,
}

/// A test on the low 32 bits of the argument at an index, which are all that the kernel reads of these.
pub enum Test {
    Is(usize, c_int),
    IsNoneOf(usize, &'static [c_int]),
    HasBits(usize, c_int),
}

// The same on every supported processor, though C libraries disagree about their type.
const TIOCSTI: c_int = 0x5412;
const TIOCLINUX: c_int = 0x541C;
const TIOCSETD: c_int = 0x5423;
const SYS_OPEN_TREE_ATTR: c_long = 467;
const SYS_KEXEC_FILE_LOAD: c_long = if cfg!(target_arch = "x86_64") { 320 } else { 294 };

const PLAIN_PROTOCOLS: Test = IsNoneOf(
    2,
    &[
        libc::IPPROTO_IP,
        libc::IPPROTO_TCP,
        libc::IPPROTO_UDP,
        libc::IPPROTO_ICMP,
        libc::IPPROTO_ICMPV6,
    ],
);

pub const RULES: &[Rule] = &[
    Rule {
        calls: &[libc::SYS_ioctl],
        when: &[Is(1, TIOCSTI)],
        errno: libc::EPERM,
        reason: "types into the terminal, for the user's shell to run",
    },
    Rule {
        calls: &[libc::SYS_ioctl],
        when: &[Is(1, TIOCLINUX)],
        errno: libc::EPERM,
        reason: "pastes into a virtual console",
    },
    Rule {
        calls: &[libc::SYS_ioctl],
        when: &[Is(1, TIOCSETD)],
        errno: libc::EPERM,
        reason: "loads a line discipline, which would outlast the run on the user's terminal",
    },
    Rule {
        calls: &[libc::SYS_socket, libc::SYS_socketpair],
        when: &[IsNoneOf(0, &[libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK])],
        errno: libc::EAFNOSUPPORT,
        reason: "vsock and some other families ignore the network namespace",
    },
    Rule {
        calls: &[libc::SYS_socket],
        when: &[
            Is(0, libc::AF_NETLINK),
            IsNoneOf(2, &[libc::NETLINK_ROUTE, libc::NETLINK_SOCK_DIAG]),
        ],
        errno: libc::EPROTONOSUPPORT,
        reason: "programs need only list interfaces and sockets; the rest reports on the host",
    },
    Rule {
        calls: &[libc::SYS_socket],
        when: &[Is(0, libc::AF_INET), PLAIN_PROTOCOLS],
        errno: libc::EPROTONOSUPPORT,
        reason: "a rare protocol loads a rarely tested kernel module",
    },
    Rule {
        calls: &[libc::SYS_socket],
        when: &[Is(0, libc::AF_INET6), PLAIN_PROTOCOLS],
        errno: libc::EPROTONOSUPPORT,
        reason: "the same for IPv6",
    },
    Rule {
        calls: &[libc::SYS_clone, libc::SYS_unshare],
        when: &[HasBits(0, libc::CLONE_NEWUSER)],
        errno: libc::EPERM,
        reason: "a new user namespace gives capabilities back, and with them much more of the kernel",
    },
    Rule {
        calls: &[libc::SYS_clone3],
        when: &[],
        errno: libc::ENOSYS,
        reason: "its flags are in memory, out of a filter's sight; C libraries fall back to clone",
    },
    Rule {
        calls: &[libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register],
        when: &[],
        errno: libc::ENOSYS,
        reason: "a ring opens sockets without passing this filter; its users fall back to plain calls",
    },
    Rule {
        calls: &[libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key],
        when: &[],
        errno: libc::ENOSYS,
        reason: "the session's keyring is inherited, and holds the user's credentials",
    },
    Rule {
        calls: &[libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_userfaultfd],
        when: &[],
        errno: libc::EPERM,
        reason: "they watch or stall the kernel, and most attacks on it lean on one of them",
    },
    Rule {
        calls: &[libc::SYS_syslog],
        when: &[],
        errno: libc::EPERM,
        reason: "the kernel's log describes the host",
    },
    Rule {
        calls: &[libc::SYS_open_by_handle_at],
        when: &[],
        errno: libc::EPERM,
        reason: "opens a file without a path, so past every mount",
    },
    Rule {
        calls: &[
            libc::SYS_setns,
            libc::SYS_mount,
            libc::SYS_umount2,
            libc::SYS_pivot_root,
            libc::SYS_open_tree,
            SYS_OPEN_TREE_ATTR,
            libc::SYS_move_mount,
            libc::SYS_mount_setattr,
            libc::SYS_fsopen,
            libc::SYS_fspick,
            libc::SYS_fsconfig,
            libc::SYS_fsmount,
        ],
        when: &[],
        errno: libc::EPERM,
        reason: "the view is final, even if a capability were somehow regained",
    },
    Rule {
        calls: &[
            libc::SYS_init_module,
            libc::SYS_finit_module,
            libc::SYS_delete_module,
            libc::SYS_kexec_load,
            SYS_KEXEC_FILE_LOAD,
            libc::SYS_reboot,
            libc::SYS_swapon,
            libc::SYS_swapoff,
            libc::SYS_acct,
            libc::SYS_quotactl,
        ],
        when: &[],
        errno: libc::EPERM,
        reason: "they administer the machine, which no work inside needs",
    },
];
