//! Masks a secret in a stream. The mask is as long as the secret, so lengths and frames stay right.

use std::sync::Arc;

use hyper::body::Bytes;
use memchr::memmem;

use super::credential::Credential;

pub struct Scrubber {
    credential: Arc<Credential>,
    /// The end of what has come so far, if it could be the start of the secret.
    held: Vec<u8>,
}

impl Scrubber {
    pub fn new(credential: Arc<Credential>) -> Self {
        Self { credential, held: Vec::new() }
    }

    /// What can be passed on now.
    pub fn push(&mut self, mut chunk: Bytes) -> Bytes {
        if !self.held.is_empty() || self.credential.is_in(&chunk) {
            self.held.extend_from_slice(&chunk);
            chunk = mask(&self.credential, std::mem::take(&mut self.held)).into();
        }
        let started = self.credential.spellings.iter().filter_map(|spelling| {
            (1..spelling.len())
                .rev()
                .find(|length| spelling.get(..*length).is_some_and(|start| chunk.ends_with(start)))
        });
        self.held = chunk.split_off(chunk.len() - started.max().unwrap_or_default()).into();
        chunk
    }

    pub fn held(&self) -> usize {
        self.held.len()
    }

    pub fn finish(&mut self) -> Bytes {
        std::mem::take(&mut self.held).into()
    }
}

pub fn mask(credential: &Credential, mut bytes: Vec<u8>) -> Vec<u8> {
    for spelling in &credential.spellings {
        for at in Vec::from_iter(memmem::find_iter(&bytes, spelling)) {
            bytes.iter_mut().skip(at).take(spelling.len()).for_each(|byte| *byte = b'*');
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use lychgate_core::SecretPlace;

    use super::*;

    #[test]
    fn a_secret_is_masked_wherever_the_stream_is_cut_and_lookalikes_are_not() {
        let credential = Arc::new(
            Credential::new("3f2a/9c1b", &SecretPlace::Basic { user: "u".into() }).unwrap(),
        );
        let text =
            "3f2a/9c1b 3f2a%2F9c1b 3f2a\\/9c1b dTozZjJhLzljMWI= 3f2a/9c1c 3f2a9c1b0e7d 3f2a/";
        let expected =
            "********* *********** ********** dTo***********I= 3f2a/9c1c 3f2a9c1b0e7d 3f2a/";
        for size in 1..=text.len() {
            let mut scrubber = Scrubber::new(credential.clone());
            let mut out = Vec::from_iter(
                text.as_bytes()
                    .chunks(size)
                    .flat_map(|chunk| scrubber.push(Bytes::copy_from_slice(chunk))),
            );
            out.extend(scrubber.finish());
            assert_eq!(String::from_utf8(out).unwrap(), expected, "{size}");
        }
        for encoded in ["M2YyYS85YzFi", "IDNmMmEvOWMxYg==", "QmVhcmVyICAzZjJhLzljMWIK"] {
            assert!(credential.is_in(encoded.as_bytes()), "{encoded}");
        }
        assert_eq!(Scrubber::new(credential).push("data: 1\n\n".into()), "data: 1\n\n");
    }
}
