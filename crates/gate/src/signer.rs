//! A person's key, held in an OpenSSH private key file.

use std::path::Path;

use lychgate_core::{Act, DAY_MS, Digest, Hex, Millis, NAMESPACE, PersonKey, Signed, Statement};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use crate::GateError;
use crate::secret::{random, write_private};

/// Long enough to touch a hardware key and for two clocks to differ, and no longer.
const SUBMIT_MS: Millis = 15 * 60_000;
const SUBMIT_LATER_MS: Millis = 7 * DAY_MS;

/// A statement made at `now`. One for `later` may wait a week for signatures; a refusal, for ever.
pub fn statement(ledger: Digest, act: Act, now: Millis, later: bool) -> Statement {
    let life = if later { SUBMIT_LATER_MS } else { SUBMIT_MS };
    let submit_by = (!matches!(act, Act::Refuse(_))).then_some(now + life);
    Statement { ledger, nonce: random(), issued_at: now, submit_by, act }
}

/// An Ed25519 key with no passphrase. Other keys are used through `ssh-keygen`.
pub struct KeyFile {
    private: PrivateKey,
    public: PersonKey,
}

impl KeyFile {
    pub fn generate() -> Result<Self, GateError> {
        Self::from_seed(&random())
    }

    pub fn from_seed(seed: &Hex<32>) -> Result<Self, GateError> {
        Self::new(Ed25519Keypair::from_seed(&seed.0).into())
    }

    /// `None` if the text is some other kind of key.
    pub fn parse(text: &str) -> Option<Self> {
        let private = PrivateKey::from_openssh(text).ok()?;
        private.key_data().ed25519()?;
        Self::new(private).ok()
    }

    /// Writes the key and, beside it, its `.pub` file.
    pub fn save(&self, path: &Path) -> Result<(), GateError> {
        let text = self.private.to_openssh(LineEnding::LF).map_err(|e| GateError::file(path, e))?;
        write_private(path, text.as_bytes())?;
        let mut public = path.as_os_str().to_owned();
        public.push(".pub");
        std::fs::write(&public, format!("{}\n", self.public))
            .map_err(|e| GateError::file(public.as_ref(), e))
    }

    pub fn public(&self) -> &PersonKey {
        &self.public
    }

    pub fn signature(&self, namespace: &str, text: &str) -> Result<String, GateError> {
        let signature = self.private.sign(namespace, HashAlg::Sha512, text.as_bytes());
        let armoured = signature.and_then(|signature| signature.to_pem(LineEnding::LF));
        armoured.map_err(|error| GateError::File("the key".into(), error.to_string()))
    }

    /// The statement with this one signature, marked as not confirmed at a terminal.
    pub fn sign(&self, statement: &Statement) -> Result<Signed, GateError> {
        let text = statement.text();
        let signature = self.signature(NAMESPACE, &text)?;
        Ok(Signed::new(text, vec![signature], true)?)
    }

    fn new(private: PrivateKey) -> Result<Self, GateError> {
        Ok(Self { public: private.public_key().try_into()?, private })
    }
}
