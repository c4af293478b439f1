//! Keys that follow from a name. A name that ends in `-phone` has a passkey.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use lychgate_core::{Digest, Hex, PersonKey};
use lychgate_ledger::GateSigner;
use serde_json::json;
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

const ORIGIN: &str = "http://localhost";

pub fn gate(number: u8) -> GateSigner {
    GateSigner::from_seed(&Hex([number; 32])).unwrap()
}

pub fn key(name: &str) -> PersonKey {
    let Some(pair) = passkey(name) else { return ssh(name).public_key().try_into().unwrap() };
    PersonKey::passkey(ORIGIN, &BASE64.encode(pair.public_key().as_der().unwrap().as_ref()))
        .unwrap()
}

pub fn signature(name: &str, namespace: &str, text: &str) -> String {
    let Some(pair) = passkey(name) else {
        let signature = ssh(name).sign(namespace, HashAlg::Sha512, text.as_bytes()).unwrap();
        return signature.to_pem(LineEnding::LF).unwrap();
    };
    let challenge = BASE64.encode(Digest::of(format!("{namespace}\n{text}").as_bytes()).0);
    let client = json!({ "type": "webauthn.get", "challenge": challenge, "origin": ORIGIN });
    let client = client.to_string().into_bytes();
    let authenticator = [&Digest::of(b"localhost").0[..], &[5, 0, 0, 0, 1]].concat();
    let signature = pair.sign(&[&authenticator[..], &Digest::of(&client).0].concat());
    let parts = [&authenticator[..], &client, signature.as_ref()].map(|part| BASE64.encode(part));
    format!("{} {}", key(name), parts.join(" "))
}

fn ssh(name: &str) -> PrivateKey {
    Ed25519Keypair::from_seed(&Digest::of(name.as_bytes()).0).into()
}

fn passkey(name: &str) -> Option<Ed25519KeyPair> {
    let seed = name.ends_with("-phone").then(|| Digest::of(name.as_bytes()))?;
    Some(Ed25519KeyPair::from_seed_unchecked(&seed.0).unwrap())
}
