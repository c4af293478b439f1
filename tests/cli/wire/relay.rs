//! Runs in a sandbox, and joins a published port to the proxy, so that a test can be the agent.

use std::net::{Shutdown, TcpListener, TcpStream};

pub fn main() {
    let port: u16 = std::env::args().nth(1).unwrap().parse().unwrap();
    let proxy = std::env::var("HTTP_PROXY").unwrap().replace("http://", "");
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    println!("{}", std::env::var("TOKEN").unwrap_or_default());
    for near in listener.incoming().flatten() {
        let far = TcpStream::connect(&proxy).unwrap();
        for (mut from, mut to) in
            [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)]
        {
            std::thread::spawn(move || {
                std::io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both))
            });
        }
    }
}
