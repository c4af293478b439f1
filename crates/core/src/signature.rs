//! People's signatures, in OpenSSH's `SSHSIG` format or by a passkey.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::value::RawValue;
use ssh_key::{HashAlg, PublicKey, SshSig};

use crate::{Act, Digest, Rejection, Statement, is_default, passkey};

/// The `SSHSIG` namespace, which keeps a signature made for git or SSH from counting here.
pub const NAMESPACE: &str = "lychgate";
pub const SIGNATURES_MAX: usize = 64;

/// An OpenSSH public key without its comment, or a passkey with the one origin where it signs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PersonKey(String);

/// A statement whose signatures are all good. Whether the signers may say it is the fold's concern.
#[derive(Clone, Debug)]
pub struct Signed {
    wire: Wire,
    statement: Statement,
    signers: Vec<PersonKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Wire {
    statement: Box<RawValue>,
    signatures: Vec<String>,
    /// No one confirmed it at a terminal. This is the submitter's word, and is not signed.
    #[serde(default, skip_serializing_if = "is_default")]
    unattended: bool,
}

impl Signed {
    pub fn new(text: String, signatures: Vec<String>, unattended: bool) -> Result<Self, Rejection> {
        let statement =
            RawValue::from_string(text).map_err(|e| Rejection::Statement(e.to_string()))?;
        Self::check(Wire { statement, signatures, unattended })
    }

    pub fn statement(&self) -> &Statement {
        &self.statement
    }

    pub fn act(&self) -> &Act {
        &self.statement.act
    }

    pub fn text(&self) -> &str {
        self.wire.statement.get()
    }

    /// Armoured, in the order of [`Self::signers`].
    pub fn signatures(&self) -> &[String] {
        &self.wire.signatures
    }

    pub fn signers(&self) -> &[PersonKey] {
        &self.signers
    }

    pub fn unattended(&self) -> bool {
        self.wire.unattended
    }

    fn check(wire: Wire) -> Result<Self, Rejection> {
        let text = wire.statement.get();
        let statement: Statement =
            serde_json::from_str(text).map_err(|error| Rejection::Statement(error.to_string()))?;
        // INVARIANT: what was signed has one reading. This refuses unknown and repeated fields.
        if statement.text() != text {
            return Err(Rejection::Statement("it is not in canonical form".into()));
        }
        if !(1..=SIGNATURES_MAX).contains(&wire.signatures.len()) {
            return Err(Rejection::Signature);
        }
        let signers = wire
            .signatures
            .iter()
            .map(|signature| PersonKey::of_signer(NAMESPACE, text, signature));
        let signers = signers.collect::<Option<_>>();
        Ok(Self { signers: signers.ok_or(Rejection::Signature)?, statement, wire })
    }
}

impl Serialize for Signed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.wire.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Signed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::check(Wire::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl PersonKey {
    /// The key that made an armoured signature, if it is a good signature of `text`.
    pub fn of_signer(namespace: &str, text: &str, armoured: &str) -> Option<Self> {
        if armoured.starts_with(passkey::PREFIX) {
            return passkey::signer(namespace, text, armoured).map(|key| Self(key.into()));
        }
        let signature = SshSig::from_pem(armoured).ok()?;
        let key = PublicKey::from(signature.public_key().clone());
        key.verify(namespace, text.as_bytes(), &signature).ok()?;
        Self::try_from(&key).ok()
    }

    /// The public half of an OpenSSH private key file, which needs no passphrase.
    pub fn of_file(text: &str) -> Option<Self> {
        Self::try_from(ssh_key::PrivateKey::from_openssh(text).ok()?.public_key()).ok()
    }

    /// `public` is a SubjectPublicKeyInfo in URL-safe Base64.
    pub fn passkey(origin: &str, public: &str) -> Result<Self, Rejection> {
        let key = Self(format!("{}{origin} {public}", passkey::PREFIX));
        key.check().map(|()| key)
    }

    /// For a passkey.
    pub fn origin(&self) -> Option<&str> {
        self.0.strip_prefix(passkey::PREFIX)?.split(' ').next()
    }

    /// For an OpenSSH key, as `ssh-keygen -l` shows it.
    pub fn fingerprint(&self) -> String {
        if let Some(origin) = self.origin() {
            return format!(
                "passkey {:.16} at {origin}",
                Digest::of(self.0.as_bytes()).to_string()
            );
        }
        let key = PublicKey::from_openssh(&self.0);
        key.map_or_else(
            |_| "unreadable key".into(),
            |key| key.fingerprint(HashAlg::Sha256).to_string(),
        )
    }

    pub(crate) fn check(&self) -> Result<(), Rejection> {
        if passkey::is_key(&self.0) || self.0.parse::<Self>()? == *self {
            Ok(())
        } else {
            Err(Rejection::Key)
        }
    }
}

impl TryFrom<&PublicKey> for PersonKey {
    type Error = Rejection;

    fn try_from(key: &PublicKey) -> Result<Self, Rejection> {
        PublicKey::from(key.key_data().clone()).to_openssh().map(Self).map_err(|_| Rejection::Key)
    }
}

impl FromStr for PersonKey {
    type Err = Rejection;

    fn from_str(text: &str) -> Result<Self, Rejection> {
        Self::try_from(&PublicKey::from_openssh(text.trim()).map_err(|_| Rejection::Key)?)
    }
}

impl fmt::Display for PersonKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
