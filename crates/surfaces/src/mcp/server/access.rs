//! How the gate proves itself to a remote server. The agent sees none of this.

use hyper::HeaderMap;

use crate::http::Line;

pub struct Access {
    /// Its connections, and the `secret` of its table.
    pub line: Line,
}

impl Access {
    /// Adds the credential to a request. `Err` says why there is none.
    pub async fn authorize(&self, url: &mut String, headers: &mut HeaderMap) -> Result<(), String> {
        if self.line.source().is_some() {
            let credential = self.line.credential().await;
            credential.ok_or("the gate has no value for its `secret`")?.add_to(url, headers);
        }
        Ok(())
    }

    /// After a 401, given the headers of the request and of the response: whether there is now a
    /// different credential to try once.
    pub async fn renew(&self, _sent: &HeaderMap, _challenge: &HeaderMap) -> bool {
        let refused = self.line.known();
        self.line.doubt_credential();
        let pair = self.line.credential().await.zip(refused);
        pair.is_some_and(|(new, old)| new.spellings != old.spellings)
    }

    /// Hides the credential wherever the server echoes it.
    pub fn mask(&self, message: Vec<u8>) -> Vec<u8> {
        self.line.mask(message)
    }
}
