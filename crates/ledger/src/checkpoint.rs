//! Checkpoints, in the C2SP `tlog-checkpoint` and `signed-note` formats with Ed25519.

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::{Digest, Hex};

/// What a gate vouches for: that the first `size` records of `ledger` hash to `tree`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub ledger: Digest,
    pub size: u64,
    pub tree: Digest,
}

/// A gate's Ed25519 public key.
pub type GateKey = Hex<32>;

/// A gate's private key. It signs checkpoints, and can approve or ratify nothing.
pub struct GateSigner(Ed25519KeyPair);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CheckpointError {
    #[error("the checkpoint is not a signed note of a Lychgate ledger")]
    Form,
    #[error("the checkpoint is not signed by a ratified gate key")]
    Signature,
    #[error("the gate key is not an Ed25519 key")]
    Key,
}

impl GateSigner {
    pub fn from_seed(seed: &Hex<32>) -> Result<Self, CheckpointError> {
        Ed25519KeyPair::from_seed_unchecked(&seed.0).map(Self).map_err(|_| CheckpointError::Key)
    }

    pub fn key(&self) -> GateKey {
        Hex::from_prefix(self.0.public_key().as_ref())
    }
}

impl Checkpoint {
    pub fn sign(&self, signer: &GateSigner) -> String {
        let (origin, body) = (self.origin(), self.body());
        let signature = signer.0.sign(body.as_bytes());
        let signed = [&key_id(&origin, &signer.key()).0, signature.as_ref()].concat();
        format!("{body}\n\u{2014} {origin} {}\n", BASE64_STANDARD.encode(signed))
    }

    /// What a note claims, with no signature checked.
    pub fn claimed(note: &str) -> Result<Self, CheckpointError> {
        let mut lines = note.split('\n');
        let mut read = || {
            let ledger = lines.next()?.strip_prefix("lychgate/")?.parse().ok()?;
            let size = lines.next()?.parse().ok()?;
            let tree = Hex(BASE64_STANDARD.decode(lines.next()?).ok()?.try_into().ok()?);
            Some(Self { ledger, size, tree })
        };
        read().ok_or(CheckpointError::Form)
    }

    /// What a note says, if one of `keys` signed it. Other signatures are passed over.
    pub fn open<'a>(
        note: &str,
        keys: impl IntoIterator<Item = &'a GateKey>,
    ) -> Result<Self, CheckpointError> {
        let checkpoint = Self::claimed(note)?;
        let (origin, body) = (checkpoint.origin(), checkpoint.body());
        let lines = note.strip_prefix(&format!("{body}\n")).ok_or(CheckpointError::Form)?;
        let start = format!("\u{2014} {origin} ");
        let signatures: Vec<_> = lines
            .lines()
            .filter_map(|line| BASE64_STANDARD.decode(line.strip_prefix(&start)?).ok())
            .collect();
        let signed_by = |key: &GateKey| {
            let verifier = UnparsedPublicKey::new(&ED25519, key.0);
            signatures
                .iter()
                .filter_map(|signed| signed.strip_prefix(&key_id(&origin, key).0))
                .any(|signature| verifier.verify(body.as_bytes(), signature).is_ok())
        };
        keys.into_iter().any(signed_by).then_some(checkpoint).ok_or(CheckpointError::Signature)
    }

    fn origin(&self) -> String {
        format!("lychgate/{}", self.ledger)
    }

    fn body(&self) -> String {
        format!("{}\n{}\n{}\n", self.origin(), self.size, BASE64_STANDARD.encode(self.tree.0))
    }
}

fn key_id(name: &str, key: &GateKey) -> Hex<4> {
    Hex::from_prefix(&Digest::of_parts(&[name.as_bytes(), b"\n\x01", &key.0]).0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_opens_only_unchanged_and_under_its_key() {
        let signer = GateSigner::from_seed(&Hex([1; 32])).unwrap();
        let other = GateSigner::from_seed(&Hex([2; 32])).unwrap().key();
        let checkpoint = Checkpoint { ledger: Digest::of(b"a"), size: 7, tree: Digest::of(b"b") };
        let note = checkpoint.sign(&signer);
        let keys = [other, signer.key()];

        assert_eq!(Checkpoint::open(&note, &keys), Ok(checkpoint));
        assert_eq!(Checkpoint::open(&note, &[other]), Err(CheckpointError::Signature));
        let grown = note.replace("\n7\n", "\n8\n");
        assert_eq!(Checkpoint::open(&grown, &keys), Err(CheckpointError::Signature));
        let padded = note.replace("\n7\n", "\n07\n");
        assert_eq!(Checkpoint::open(&padded, &keys), Err(CheckpointError::Form));
    }
}
