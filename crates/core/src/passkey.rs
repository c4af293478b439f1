//! Passkeys: WebAuthn assertions whose challenge is the hash of what is signed.

use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_ASN1, ED25519, ParsedPublicKey, RSA_PKCS1_2048_8192_SHA256,
    VerificationAlgorithm,
};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde::Deserialize;

use crate::Digest;

pub const PREFIX: &str = "passkey ";
const KEY_BYTES_MAX: usize = 2_048;
/// The flags that say that the user was present, and was verified by a PIN or the like.
const PRESENT_AND_VERIFIED: u8 = 0b101;
const ALGORITHMS: [&dyn VerificationAlgorithm; 3] =
    [&ECDSA_P256_SHA256_ASN1, &ED25519, &RSA_PKCS1_2048_8192_SHA256];

#[derive(Deserialize)]
struct ClientData {
    r#type: String,
    challenge: String,
    origin: String,
    #[serde(default, rename = "crossOrigin")]
    is_framed: bool,
}

/// Whether this is `passkey ORIGIN KEY`, where the key is a SubjectPublicKeyInfo.
pub fn is_key(text: &str) -> bool {
    parse(text).is_some()
}

/// The key of `passkey ORIGIN KEY AUTHENTICATOR_DATA CLIENT_DATA SIGNATURE`, if that signs `text`.
pub fn signer<'a>(namespace: &str, text: &str, signature: &'a str) -> Option<&'a str> {
    let mut parts = signature.rsplitn(4, ' ');
    let mut next = || BASE64.decode(parts.next()?).ok();
    let (signature, client, authenticator) = (next()?, next()?, next()?);
    let key = parts.next()?;
    let (origin, host, public) = parse(key)?;
    let said: ClientData = serde_json::from_slice(&client).ok()?;
    let challenge = Digest::of(format!("{namespace}\n{text}").as_bytes());
    let flags = authenticator.strip_prefix(&Digest::of(host.as_bytes()).0)?.first()?;
    let is_for_this = said.r#type == "webauthn.get"
        && said.challenge == BASE64.encode(challenge.0)
        && said.origin == origin
        && !said.is_framed
        && flags & PRESENT_AND_VERIFIED == PRESENT_AND_VERIFIED;
    public.verify_sig(&[&authenticator[..], &Digest::of(&client).0].concat(), &signature).ok()?;
    is_for_this.then_some(key)
}

/// The origin, its host and the public key.
fn parse(key: &str) -> Option<(&str, &str, ParsedPublicKey)> {
    let (origin, encoded) =
        key.strip_prefix(PREFIX).filter(|_| key.len() <= KEY_BYTES_MAX)?.split_once(' ')?;
    let (scheme, place) = origin.split_once("://")?;
    let host = place.split(':').next()?;
    let is_plain = place.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-:".contains(&byte));
    (is_plain && (scheme == "https" || (scheme, host) == ("http", "localhost"))).then_some(())?;
    let bytes = BASE64.decode(encoded).ok()?;
    Some((
        origin,
        host,
        ALGORITHMS.into_iter().find_map(|kind| ParsedPublicKey::new(kind, &bytes).ok())?,
    ))
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::encoding::AsDer;
    use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
    use serde_json::json;

    use super::*;

    #[test]
    fn an_assertion_counts_only_for_its_text_origin_and_a_verified_user() {
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).unwrap();
        let key = format!(
            "passkey https://a.test:8 {}",
            BASE64.encode(pair.public_key().as_der().unwrap().as_ref())
        );
        let challenge = BASE64.encode(Digest::of(b"space\ntext").0);
        let sign = |host: &str, flags: u8, (field, value): (&str, serde_json::Value)| {
            let mut client = json!({ "type": "webauthn.get", "challenge": challenge, "origin": "https://a.test:8" });
            client[field] = value;
            let authenticator = [&Digest::of(host.as_bytes()).0[..], &[flags, 0, 0, 0, 1]].concat();
            let client = client.to_string().into_bytes();
            let signed = [&authenticator[..], &Digest::of(&client).0].concat();
            let signature = pair.sign(&aws_lc_rs::rand::SystemRandom::new(), &signed).unwrap();
            let parts =
                [&authenticator[..], &client, signature.as_ref()].map(|part| BASE64.encode(part));
            format!("{key} {}", parts.join(" "))
        };
        let same = || ("other", json!(1));
        let good = sign("a.test", 5, same());
        assert_eq!(signer("space", "text", &good), Some(&*key));
        assert_eq!([signer("space", "text!", &good), signer("other", "text", &good)], [None; 2]);
        let (start, _) = good.rsplit_once(' ').unwrap();
        for bad in [
            sign("b.test", 5, same()),
            sign("a.test", 1, same()),
            sign("a.test", 4, same()),
            sign("a.test", 5, ("type", json!("webauthn.create"))),
            sign("a.test", 5, ("origin", json!("https://a.test:9"))),
            sign("a.test", 5, ("crossOrigin", json!(true))),
            format!("{start} {}", sign("b.test", 5, same()).rsplit_once(' ').unwrap().1),
        ] {
            assert_eq!(signer("space", "text", &bad), None);
        }
        assert!(
            is_key(&key)
                && !is_key(&key.replace("https", "http"))
                && !is_key("passkey https://a.test AAAA")
        );
    }
}
