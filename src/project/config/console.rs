//! The `[console]` table.

use serde::Deserialize;

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields)]
pub struct Console {
    pub url: Option<Origin>,
}

/// Where passkeys can be used: a host's name under HTTPS, or localhost.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Origin(pub String);

impl TryFrom<String> for Origin {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let origin = url::Url::parse(&text).ok().and_then(|url| {
            let is_secure = url.scheme() == "https"
                || (url.scheme(), url.domain()) == ("http", Some("localhost"));
            let origin = url.origin().ascii_serialization();
            (is_secure && url.domain().is_some() && url.as_str() == format!("{origin}/"))
                .then_some(origin)
        });
        origin.map(Self).ok_or_else(|| format!("the console cannot be at `{text}`, expected https:// and a host's name, with no path"))
    }
}
