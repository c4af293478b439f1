//! TLS, with certificates from a private authority.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PublicKeyData,
};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::refund;
use crate::harness::serving::{ANY_PORT, Serving};
use crate::harness::{Project, eventually};
use crate::{ASK_OVER_100, DESK};

/// The paths of an authority's certificate, of one that it gave this machine, and of that one's key.
pub fn issue(project: &Project, name: &str) -> [String; 3] {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let (key, names) = (KeyPair::generate().unwrap(), ["localhost".into(), "127.0.0.1".into()]);
    let own = CertificateParams::new(names).unwrap().signed_by(&key, &authority).unwrap();
    [("authority", authority.pem()), ("crt", own.pem()), ("key", key.serialize_pem())].map(
        |(ending, text)| {
            let path = project.outside(&format!("{name}.{ending}"));
            std::fs::write(&path, text).unwrap();
            path
        },
    )
}

fn serve(project: &Project, [_, chain, key]: &[String; 3]) -> Serving {
    Serving::start(project, &mut project.monitored(&["--tls-cert", chain, "--tls-key", key]))
}

fn trusting(authority: &str) -> ureq::Agent {
    let root = Certificate::from_pem(&std::fs::read(authority).unwrap()).unwrap();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&[root]))
        .unversioned_rustls_crypto_provider(
            Arc::new(rustls::crypto::aws_lc_rs::default_provider()),
        );
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    config.max_redirects(0).tls_config(tls.build()).build().into()
}

#[test]
fn the_doors_speak_only_tls_and_a_stalled_handshake_holds_up_no_one() {
    let project = Project::new(DESK, ASK_OVER_100);
    let files = issue(&project, "ours");
    let (gate, token) = (serve(&project, &files), project.token("bot"));
    assert!(gate.urls["first"].starts_with("https://"));
    let _stalled = gate.connect("first").write(&[0x16, 3, 1]);
    let request = trusting(&files[0]).post(format!("{}/v1/intents", gate.urls["first"]));
    let reply = request.header("authorization", format!("Bearer {token}")).send(refund(1));
    assert!(reply.unwrap().body_mut().read_to_string().unwrap().contains(r#""verdict":"allow""#));
    let plain = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
    assert!(plain.get(format!("http://{}/v1/ledger", gate.address("first"))).call().is_err());
    assert_eq!(gate.get("monitor", "/readyz").status, 200);
}

/// Elsewhere the system's own store says whom to trust.
#[cfg(target_os = "linux")]
#[test]
fn a_command_trusts_a_private_authority_only_when_it_is_named() {
    let project = Project::new(DESK, ASK_OVER_100);
    let (ours, [other, ..]) = (issue(&project, "ours"), issue(&project, "other"));
    let gate = serve(&project, &ours);
    let refuse = |authority: &str| {
        let mut command = project.command(&[
            "refuse",
            "--target",
            "mail",
            "--yes",
            "--server",
            &gate.urls["first"],
        ]);
        command.env("SSL_CERT_FILE", authority).env("NO_PROXY", "127.0.0.1").output().unwrap()
    };
    assert!(String::from_utf8(refuse(&other).stderr).unwrap().contains("set SSL_CERT_FILE"));
    assert_eq!(project.list(&["refusals"]).len(), 0);
    assert!(refuse(&ours[0]).status.success());
    assert_eq!(project.list(&["refusals"]).len(), 1);
}

#[test]
fn a_renewal_takes_effect_once_both_files_agree() {
    let project = Project::new(DESK, ASK_OVER_100);
    let (old, new) = (issue(&project, "old"), issue(&project, "new"));
    let gate = serve(&project, &old);
    let trusted = || {
        [&old[0], &new[0]].map(|root| {
            trusting(root).get(format!("{}/v1/ledger", gate.urls["first"])).call().is_ok()
        })
    };
    assert_eq!(trusted(), [true, false]);
    std::fs::rename(&new[1], &old[1]).unwrap();
    eventually(|| gate.log().contains("the earlier certificate stays in use").then_some(()));
    assert_eq!(trusted(), [true, false]);
    std::fs::rename(&new[2], &old[2]).unwrap();
    eventually(|| (trusted() == [false, true]).then_some(()));
}

#[test]
fn a_pair_that_cannot_be_used_stops_the_start_and_names_its_file() {
    let project = Project::new(DESK, ASK_OVER_100);
    let ([_, chain, key], [.., other]) = (issue(&project, "ours"), issue(&project, "other"));
    for (chain, key, words) in [
        (&*chain, &*other, "other.key: it is not the key of the first certificate"),
        (&chain, &chain, "ours.crt: it holds no unencrypted private key"),
        (&key, &key, "ours.key: it holds no whole chain"),
        ("missing.crt", &key, "missing.crt: No such file"),
    ] {
        let error =
            project.fails(&["serve", "--listen", ANY_PORT, "--tls-cert", chain, "--tls-key", key]);
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn the_console_takes_only_its_https_origins_and_sets_a_secure_cookie() {
    let project =
        Project::new(&format!("{DESK}[console]\nurl = 'https://gate.test'"), ASK_OVER_100);
    let files = issue(&project, "ours");
    let (gate, client) = (serve(&project, &files), trusting(&files[0]));
    let (url, local) =
        (&gate.urls["first"], gate.address("first").replace("127.0.0.1", "localhost"));
    let moved = client.get(format!("{url}/console")).call().unwrap();
    assert_eq!(moved.headers()["location"], format!("https://{local}/console"));
    let post = |path: &str, host: &str, origin: &str, body: &str| {
        let request = client.post(format!("{url}/console/{path}"));
        request.header("host", host).header("origin", origin).send(body).unwrap()
    };
    for (host, scheme, status) in [
        (&*local, "https", 200),
        (&local, "http", 403),
        ("gate.test", "https", 200),
        ("gate.test", "http", 403),
        ("other.test", "https", 421),
    ] {
        assert_eq!(
            post("challenge", host, &format!("{scheme}://{host}"), "").status(),
            status,
            "{host}"
        );
    }
    let invited = project.ok(&["people", "invite", "ann", "--role", "approver", "--yes"]);
    let secret = invited.split('#').nth(1).unwrap().split_whitespace().next().unwrap();
    let public = BASE64
        .encode(KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap().subject_public_key_info());
    let body = serde_json::json!({ "secret": secret, "public": public }).to_string();
    let joined = post("join", "gate.test", "https://gate.test", &body);
    assert_eq!(joined.status(), 200, "{:?}", joined.into_body().read_to_string());
    assert!(joined.headers()["set-cookie"].to_str().unwrap().ends_with("; Secure"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_command_target_cannot_read_the_key() {
    let project = Project::empty();
    let [authority, chain, key] = &issue(&project, "ours");
    let folder = project.outside("tls");
    std::fs::create_dir(&folder).unwrap();
    let [chain, key] = [chain, key].map(|file| {
        let moved = file.replace("/ours.", "/tls/ours.");
        std::fs::rename(file, &moved).map(|()| moved).unwrap()
    });
    let table = format!("read = ['{folder}']\noperations.read.run = ['cat', '{chain}', '{key}']");
    project.write("lychgate.toml", &format!("[command.tool]\nharm = 'none'\n{table}"));
    project.set_policy(ASK_OVER_100);
    project.ok(&["init", "--yes", "--name", "founder"]);
    let (client, gate) = (trusting(authority), serve(&project, &[authority.clone(), chain, key]));
    let token = project.ok(&["token", "create", "--agent", "bot", "--target", "tool"]);
    let request = client.post(format!("{}/v1/intents", gate.urls["first"]));
    let request = request.header("authorization", format!("Bearer {token}"));
    let reply = request.send(r#"{"target": "tool", "operation": "read", "args": {}}"#);
    let reply = reply.unwrap().body_mut().read_to_string().unwrap();
    assert!(reply.contains("BEGIN CERTIFICATE") && !reply.contains("PRIVATE KEY"), "{reply}");
}
