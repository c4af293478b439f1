//! A receiver on loopback, which checks signatures with OpenSSL and not with the gate's library.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use crate::harness::eventually;

/// The key is `canary-key-of-24-bytes!!`.
pub const SECRET: &str = "whsec_Y2FuYXJ5LWtleS1vZi0yNC1ieXRlcyEh";

#[derive(Clone, Debug)]
pub struct Post {
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub text: String,
    pub body: Value,
}

pub struct Hook {
    pub url: String,
    posts: Arc<Mutex<Vec<Post>>>,
}

impl Hook {
    pub fn new() -> Self {
        Self::answering(|_, _| "204 No Content")
    }

    /// `answer` gives the status and any headers, knowing how many posts came before.
    pub fn answering(answer: fn(&Post, usize) -> &'static str) -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").unwrap(), answer)
    }

    pub fn on(listener: TcpListener, answer: fn(&Post, usize) -> &'static str) -> Self {
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        let posts = Arc::<Mutex<Vec<Post>>>::default();
        let kept = posts.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(post) = Post::read(&stream) else { continue };
                let mut kept = kept.lock().unwrap();
                let head = answer(&post, kept.len());
                kept.push(post);
                let _ = write!(stream, "HTTP/1.1 {head}\r\nconnection: close\r\n\r\n");
            }
        });
        Self { url, posts }
    }

    pub fn posts(&self) -> Vec<Post> {
        self.posts.lock().unwrap().clone()
    }

    /// Every post so far, once there is one that `is_it`.
    pub fn until(&self, is_it: impl Fn(&Post) -> bool) -> Vec<Post> {
        eventually(|| Some(self.posts()).filter(|posts| posts.iter().any(&is_it)))
    }

    pub fn until_kind(&self, kind: &str) -> Vec<Post> {
        self.until(|post| post.body["type"] == kind)
    }

    pub fn until_count(&self, count: usize) -> Vec<Post> {
        eventually(|| Some(self.posts()).filter(|posts| posts.len() >= count))
    }
}

impl Post {
    fn read(stream: &TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let mut head = (&mut reader).lines().map_while(Result::ok).take_while(|l| !l.is_empty());
        let path = head.next()?.strip_prefix("POST ")?.split(' ').next()?.to_owned();
        let headers = BTreeMap::from_iter(head.filter_map(|line| {
            line.split_once(": ").map(|(name, value)| (name.to_owned(), value.to_owned()))
        }));
        let mut text = String::new();
        reader.take(headers.get("content-length")?.parse().ok()?).read_to_string(&mut text).ok()?;
        Some(Self { path, headers, body: serde_json::from_str(&text).ok()?, text })
    }

    pub fn id(&self) -> &str {
        &self.headers["webhook-id"]
    }

    pub fn is_signed(&self) -> bool {
        let mut openssl = Command::new("openssl");
        openssl.args(["dgst", "-sha256", "-binary", "-hmac", "canary-key-of-24-bytes!!"]);
        let mut child = openssl.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let signed = format!("{}.{}.{}", self.id(), self.headers["webhook-timestamp"], self.text);
        child.stdin.take().unwrap().write_all(signed.as_bytes()).unwrap();
        let tag = BASE64_STANDARD.encode(child.wait_with_output().unwrap().stdout);
        self.headers.get("webhook-signature") == Some(&format!("v1,{tag}"))
    }
}

pub fn kinds(posts: &[Post]) -> Vec<&str> {
    posts.iter().map(|post| post.body["type"].as_str().unwrap()).collect()
}
