//! What policy sees of a request's query and body.

use std::io::Read;

use hyper::HeaderMap;
use hyper::body::Bytes;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use lychgate_core::airlock::{self, PROPOSAL_BYTES_MAX};
use serde_json::{Map, Value};

pub const BODY_BYTES_MAX: usize = 128 << 20;

const FORM: &str = "application/x-www-form-urlencoded";
/// Text does not compress better, and more would let a small request take much memory.
const EXPANSION_MAX: usize = 100;

pub enum Content {
    /// Bound by digest only.
    Opaque,
    Json(Value),
    /// A form, or a bare GraphQL document as `{query}`.
    Fields(Value),
}

/// The media type, in lower case and without parameters.
pub fn media_type(headers: &HeaderMap) -> Option<String> {
    Some(headers.get(CONTENT_TYPE)?.to_str().ok()?.split(';').next()?.trim().to_ascii_lowercase())
}

/// Servers often parse JSON whatever it is labelled, so anything that reads as JSON is shown as JSON.
pub fn read(headers: &HeaderMap, body: &Bytes) -> Result<Content, String> {
    if body.is_empty() {
        return Ok(Content::Opaque);
    }
    if headers.get_all(CONTENT_TYPE).iter().count() > 1 {
        return Err("it has two content types".into());
    }
    let (media, plain) = (media_type(headers).unwrap_or_default(), decoded(headers, body)?);
    let text = plain.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&plain);
    let is_declared = media == "application/json" || media.ends_with("+json");
    let is_json = || {
        matches!(text.trim_ascii_start().first(), Some(b'{' | b'['))
            && serde_json::from_slice::<serde::de::IgnoredAny>(text).is_ok()
    };
    if is_declared || is_json() {
        if media == FORM && text.contains(&b'=') {
            return Err(
                "its body reads both as JSON and as a form; give it its real content type".into()
            );
        }
        return airlock::parse_body(text)
            .map(Content::Json)
            .map_err(|malformed| format!("its body: {malformed}"));
    }
    Ok(match (media.as_str(), std::str::from_utf8(text)) {
        ("application/graphql", Ok(document)) => Content::Fields(serde_json::json!({ "query": document })),
        // curl labels whatever it uploads as a form.
        (FORM, Ok(form)) if form.len() <= PROPOSAL_BYTES_MAX => Content::Fields(fields(form)),
        (FORM, _) => return Err("its body is labelled as a form but is not text under 16 MiB; give it its real content type".into()),
        _ => Content::Opaque,
    })
}

/// A name that comes twice has a list of values.
pub fn fields(encoded: &str) -> Value {
    let mut fields = Map::new();
    for (name, value) in url::form_urlencoded::parse(encoded.as_bytes()) {
        match fields.entry(name).or_insert(Value::Null) {
            slot @ Value::Null => *slot = value.into(),
            Value::Array(values) => values.push(value.into()),
            first => *first = vec![first.take(), value.into()].into(),
        }
    }
    fields.into()
}

/// Whether a multipart body may have a part of this name.
pub fn has_part(body: &[u8], name: &str) -> bool {
    [format!("name=\"{name}\""), format!("name={name}")]
        .iter()
        .any(|mark| memchr::memmem::find(body, mark.as_bytes()).is_some())
}

pub fn decoded(headers: &HeaderMap, body: &Bytes) -> Result<Bytes, String> {
    let encodings = Vec::from_iter(
        headers.get_all(CONTENT_ENCODING).iter().map(|name| name.as_bytes().to_ascii_lowercase()),
    );
    let reader: Box<dyn Read> = match Vec::from_iter(encodings.iter().map(Vec::as_slice)).as_slice()
    {
        [] | [b"identity" | b"aws-chunked"] => return Ok(body.clone()),
        [b"gzip" | b"x-gzip"] => Box::new(flate2::read::MultiGzDecoder::new(&body[..])),
        [b"deflate"] => Box::new(flate2::read::ZlibDecoder::new(&body[..])),
        [b"zstd"] => Box::new(zstd::Decoder::new(&body[..]).map_err(|error| error.to_string())?),
        _ => return Err("its body has an encoding that the gate cannot read".into()),
    };
    let (mut plain, limit) =
        (Vec::new(), BODY_BYTES_MAX.min(body.len() * EXPANSION_MAX + (1 << 20)));
    reader
        .take(limit as u64 + 1)
        .read_to_end(&mut plain)
        .map_err(|_| "its body does not decompress")?;
    if plain.len() > limit {
        Err("its body is too large once it is decompressed".into())
    } else {
        Ok(plain.into())
    }
}
