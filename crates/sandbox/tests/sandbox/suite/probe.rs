//! What a shell cannot try. Each probe prints `ok` or the error's number.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::{fs, thread};

use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};

pub fn main(what: &[&str]) {
    match attempt(what) {
        Ok(()) => println!("ok"),
        Err(error) => println!("{}", error.raw_os_error().unwrap_or(0)),
    }
}

/// Puts this thread and its descendants under a seccomp listener, as WSL does. Returns its descriptor.
pub fn take_the_listener() -> libc::c_long {
    rustix::thread::set_no_new_privs(true).unwrap();
    let code = u16::try_from(libc::BPF_RET).unwrap();
    let mut allow = libc::sock_filter { code, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
    let program = libc::sock_fprog { len: 1, filter: &raw mut allow };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    #[expect(unsafe_code, reason = "no safe wrapper")]
    // SAFETY: the kernel copies one instruction.
    let listener = unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) };
    assert!(listener >= 0);
    listener
}

/// Has a signal handled, with `SA_RESTART`, several thousand times a second.
fn start_ticking() {
    extern "C" fn tick(_: libc::c_int) {}
    let period = libc::timeval { tv_sec: 0, tv_usec: 200 };
    let timer = libc::itimerval { it_interval: period, it_value: period };
    #[expect(unsafe_code, reason = "std cannot handle a signal")]
    // SAFETY: the handler does nothing, and the kernel reads one timer.
    unsafe {
        libc::signal(libc::SIGALRM, tick as extern "C" fn(libc::c_int) as libc::sighandler_t);
        assert_eq!(
            libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &raw const timer, 0_usize),
            0
        );
    }
}

fn attempt(what: &[&str]) -> io::Result<()> {
    match what {
        ["tcp", address] => TcpStream::connect(address)?.write_all(b"from inside"),
        ["udp", address] => UdpSocket::bind("127.0.0.1:0")?.send_to(b"x", address).map(drop),
        ["resolve", name] => (*name, 0).to_socket_addrs().map(drop),
        ["unix", path] => UnixStream::connect(path).map(drop),
        ["own-unix", path] => {
            UnixListener::bind(path).and_then(|_bound| UnixStream::connect(path)).map(drop)
        }
        ["abstract", name] => {
            UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?).map(drop)
        }
        ["rename", from, to] => fs::rename(from, to),
        ["rmdir", path] => fs::remove_dir(path),
        ["remove-tree", path] => fs::remove_dir_all(path),
        ["rmdir-under-signals"] => {
            start_ticking();
            (0..5_000).try_for_each(|_| fs::create_dir("d").and_then(|()| fs::remove_dir("d")))
        }
        ["serve", address] => {
            let listener = TcpListener::bind(address)?;
            println!("ready");
            listener.incoming().try_for_each(|client| client?.write_all(address.as_bytes()))
        }
        ["doctor"] => lychgate_sandbox::doctor().into_iter().try_for_each(|check| {
            writeln!(
                io::stdout(),
                "{} {} {} {:?}",
                check.name,
                check.passed,
                check.detail,
                check.fix
            )
        }),
        ["pty"] => {
            let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
            unlockpt(&master)?;
            let name = ptsname(&master, Vec::new())?;
            let mut slave = fs::File::options().write(true).open(name.to_str().unwrap())?;
            slave.write_all(b"x")?;
            fs::File::from(master).read_exact(&mut [0])
        }
        ["threads", count] => (0..count.parse::<u32>().unwrap()).try_for_each(|_| {
            thread::Builder::new()
                .stack_size(1 << 16)
                .spawn(|| {
                    loop {
                        thread::park()
                    }
                })
                .map(drop)
        }),
        ["call", numbers @ ..] => {
            let mut numbers = numbers.iter().map(|number| number.parse::<libc::c_long>().unwrap());
            let [call, a, b, c] = [(); 4].map(|()| numbers.next().unwrap_or(0));
            #[expect(unsafe_code, reason = "the filter is tested with calls that have no wrapper")]
            // SAFETY: the cases pass numbers and null pointers only, so no memory of ours is touched.
            let result = unsafe { libc::syscall(call, a, b, c, 0_usize, 0_usize) };
            if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
        }
        _ => panic!("no such probe: {what:?}"),
    }
}
