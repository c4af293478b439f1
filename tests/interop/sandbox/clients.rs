//! Everyday tools, which are told nothing about the gate, under the starter config and policy.

use serde_json::{Value, json};

use super::developer::{Developer, GITHUB_TOKEN};
use crate::tools;

const SITE: &str = r#"
[http.site]
url = "https://site.test"
operations.POST = { harm = "restorable" }
"#;

const FETCH: &str = "fetch('https://site.test/', { method: 'POST', body: 'hello' })
    .then((reply) => reply.text()).then(console.log)";

#[test]
fn ordinary_coding_work_meets_no_hold() {
    let developer = Developer::new();
    developer.ratify(|_| true, "");
    assert_ne!(developer.run(&["id", "-u"]), "0\n");
    assert_eq!(
        developer.run(&["sh", "-c", include_str!("programs/coding.sh")]),
        "a widget\ntitle:\tOil the widget\nfrom npm\nfrom pip\nfrom cargo\nDev: Use the notes\n"
    );
    assert_eq!(developer.stopped(), [""; 0]);

    developer.internet.assert_always_given("api.github.com", &format!("Bearer {GITHUB_TOKEN}"));
    let inside = developer.run(&["gh", "auth", "token"]);
    assert!(!inside.contains(GITHUB_TOKEN), "the sandbox holds the real token");
    let audits = developer.internet.requests("npm.test");
    assert!(audits.iter().any(|request| request.url.contains("/security/")), "{audits:?}");
}

#[test]
fn curl_works() {
    assert_posts(&["curl", "--silent", "--show-error", "--data", "hello", "https://site.test/"]);
}

#[test]
fn python_requests_works() {
    let script = "import requests; print(requests.post('https://site.test/', 'hello').text)";
    assert_posts(&["python3", "-c", script]);
}

#[test]
fn python_httpx_works() {
    let script = "import httpx; print(httpx.post('https://site.test/', content='hello').text)";
    assert_posts(&["python3", "-c", script]);
}

#[test]
fn python_works_with_strict_certificate_checks() {
    let script = "import ssl, urllib.request as r\n\
        strict = ssl.create_default_context()\n\
        assert strict.verify_flags & ssl.VERIFY_X509_STRICT\n\
        print(r.urlopen('https://site.test/', b'hello', context=strict).read().decode())";
    assert_posts(&["python3", "-c", script]);
}

#[test]
fn fetch_works_in_a_current_node() {
    assert_posts(&["node", "--eval", FETCH]);
}

#[test]
fn fetch_works_in_node_20() {
    assert_posts(&[tools::old_node().to_str().unwrap(), "--eval", FETCH]);
}

#[test]
fn openssl_accepts_the_chain_strictly() {
    let developer = Developer::new();
    developer.ratify(|_| true, SITE);
    let script = r#"
        openssl s_client -proxy "${HTTPS_PROXY#http://}" -connect site.test:443 > chain.pem
        openssl verify -x509_strict -check_ss_sig -purpose sslserver -verify_hostname site.test \
            -no-CApath -no-CAstore -CAfile "$SSL_CERT_FILE" chain.pem"#;
    assert_eq!(developer.run(&["sh", "-ec", script]), "chain.pem: OK\n");
}

/// The command posts `hello` to the site, as one recorded action, and prints the reply.
#[track_caller]
fn assert_posts(words: &[&str]) {
    let developer = Developer::new();
    developer.ratify(|_| true, SITE);
    let reply: Value = serde_json::from_str(&developer.run(words)).unwrap();
    assert_eq!(reply, json!({ "method": "POST", "body": "hello" }));
    let decisions = developer.decisions();
    let targets = Vec::from_iter(decisions.iter().map(|decision| &decision["target"]));
    assert_eq!(targets, ["sandbox", "site"]);
}
