//! A word of a command, or a path, with `{NAME}` for each parameter.
//!
//! INVARIANT: only the ratified text is ever parsed. A value is put in whole, and never read again.

use serde_json::{Map, Value};

/// How a word begins that programs take for an option, or for a file of further words.
const OPTION_STARTS: [char; 3] = ['-', '+', '@'];

#[derive(Debug, PartialEq, Eq)]
pub enum Piece {
    /// It may have a `${NAME}`, which is not a parameter.
    Text(String),
    Parameter(String),
}

/// `{{NAME}}` is the text `{NAME}`. Braces around anything but a name are text as they stand.
pub fn pieces(mut word: &str) -> Vec<Piece> {
    let (mut pieces, mut text) = (Vec::new(), String::new());
    while let Some((before, after)) = word.split_once('{') {
        text += before;
        let escaped = after.strip_prefix('{').and_then(|rest| named(rest, "}}"));
        word = match (named(after, "}"), escaped) {
            (Some((name, rest)), _) if !text.ends_with('$') => {
                pieces.extend((!text.is_empty()).then(|| Piece::Text(std::mem::take(&mut text))));
                pieces.push(Piece::Parameter(name.into()));
                rest
            }
            (_, Some((name, rest))) => {
                text.extend(["{", name, "}"]);
                rest
            }
            _ => {
                text.push('{');
                after
            }
        };
    }
    text += word;
    pieces.extend((!text.is_empty()).then_some(Piece::Text(text)));
    pieces
}

/// `expand` is applied to the ratified text alone.
pub(super) fn fill(
    word: &str,
    args: &Map<String, Value>,
    expand: impl Fn(&str) -> Result<String, String>,
) -> Result<String, String> {
    let mut filled = String::new();
    for piece in pieces(word) {
        filled += &match piece {
            Piece::Text(text) => expand(&text)?,
            Piece::Parameter(name) => {
                let value = args.get(&name).ok_or_else(|| format!("`{name}` is missing"))?;
                let value = value.as_str().map_or_else(|| value.to_string(), Into::into);
                // The schema refuses these first. This holds whatever a charter's schema says.
                if filled.is_empty() && value.starts_with(OPTION_STARTS) {
                    return Err(format!("`{name}` would be read as an option"));
                }
                value
            }
        };
    }
    Ok(filled)
}

fn named<'a>(text: &'a str, end: &str) -> Option<(&'a str, &'a str)> {
    text.split_once(end).filter(|(name, _)| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_go_in_whole_and_other_braces_stay() {
        let args = json!({ "a": "{b} ${V}", "b": 2, "minus": -1 });
        let filled =
            |word| fill(word, args.as_object().unwrap(), |text| Ok(text.replace("${V}", "v")));
        for (word, expected) in [
            ("{a}{b}", "{b} ${V}2"),
            ("${V}={b}", "v=2"),
            ("{{a}} {.items} {} {", "{a} {.items} {} {"),
            (r#"{"n":{"m":{b}}}"#, r#"{"n":{"m":2}}"#),
            ("--by={minus}", "--by=-1"),
            ("", ""),
        ] {
            assert_eq!(filled(word).as_deref(), Ok(expected));
        }
        assert!(filled("{minus}").is_err() && filled("{c}").is_err());
    }
}
