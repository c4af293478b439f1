//! What can be reached. Every address here is loopback, and every listener is the case's own.

use std::io;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use lychgate_sandbox::start;

use super::project::{Project, start_ready};

cases![
    only_loopback_exists,
    the_hosts_listeners_are_unreachable,
    the_hosts_socket_files_are_unreachable,
    listeners_are_handed_to_the_gate,
    the_gate_connects_to_a_port_inside,
];

fn only_loopback_exists() {
    let project = Project::new();
    // Some kernels put idle tunnel devices in every namespace, so routes are what counts.
    assert!(project.inside("cat /proc/net/dev").contains("lo:"));
    assert_eq!(
        project.inside("tail -n +2 /proc/net/route; grep -sv ' lo$' /proc/net/ipv6_route || true"),
        ""
    );
    assert_eq!(
        project.inside("uname -n; probe resolve localhost; probe resolve lychgate"),
        "lychgate\nok\nok"
    );
    assert_eq!(
        project.inside("cat /etc/resolv.conf; grep hosts /etc/nsswitch.conf"),
        "hosts: files"
    );
}

fn the_hosts_listeners_are_unreachable() {
    let project = Project::new();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let name = format!("lychgate-canary-{}", std::process::id());
    let _abstract =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let refused = libc::ECONNREFUSED.to_string();
    assert_eq!(project.inside(&format!("probe tcp {}", tcp.local_addr().unwrap())), refused);
    assert_eq!(project.inside(&format!("probe abstract {name}")), refused);
    project.inside(&format!("probe udp {}", udp.local_addr().unwrap()));
    udp.set_nonblocking(true).unwrap();
    assert_eq!(udp.recv(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
}

fn the_hosts_socket_files_are_unreachable() {
    let mut project = Project::new();
    project.file("data/a", "");
    project.layout.read = vec![project.home.join("data")];
    for path in ["work/host.sock", "data/host.sock", "host.sock"] {
        let _canary = UnixListener::bind(project.home.join(path)).unwrap();
        assert_ne!(project.inside(&format!("probe unix ~/{path}")), "ok");
    }
    assert_eq!(project.inside("probe own-unix own.sock; probe own-unix /tmp/own.sock"), "ok\nok");
}

fn listeners_are_handed_to_the_gate() {
    let project = Project::new();
    let mut spec =
        project.script("probe tcp 127.0.0.1:80; probe tcp 127.9.9.9:443; probe tcp 127.0.0.1:81");
    let addresses = ["127.9.9.9:443", "127.0.0.1:80"].map(|address| address.parse().unwrap());
    spec.listen = addresses.into();
    let sandbox = start(spec).unwrap();
    for (listener, address) in sandbox.listeners.iter().zip(addresses) {
        assert_eq!(listener.local_addr().unwrap(), address);
        assert_eq!(io::read_to_string(listener.accept().unwrap().0).unwrap(), "from inside");
    }
    let output = io::read_to_string(std::fs::File::from(sandbox.stdout.unwrap())).unwrap();
    assert_eq!(output, format!("ok\nok\n{}\n", libc::ECONNREFUSED));

    let mut spec = project.script("true");
    spec.listen = vec!["0.0.0.0:80".parse().unwrap()];
    assert!(start(spec).unwrap_err().to_string().contains("not a loopback address"));
}

fn the_gate_connects_to_a_port_inside() {
    let project = Project::new();
    let has_ipv6 = !project.inside("cat /proc/net/if_inet6 || true").is_empty();
    for address in ["127.0.0.1:3000"].into_iter().chain(has_ipv6.then_some("[::1]:3000")) {
        let handle = start_ready(project.script(&format!("probe serve '{address}'"))).handle;
        assert_eq!(io::read_to_string(handle.connect(3000).unwrap()).unwrap(), address);
        assert_eq!(handle.connect(3001).unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
        handle.signal(libc::SIGKILL);
        handle.wait().unwrap();
        assert!(handle.connect(3000).is_err());
    }
}
