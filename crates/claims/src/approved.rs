//! The `approved` mode: a draft is approved sentences, each at most once, and nothing else.

use crate::sentence;

#[derive(Clone, Debug)]
pub struct Approved {
    /// With single spaces.
    pub text: String,
    /// The deed that it reports, if it is a deed's.
    pub deed: Option<usize>,
}

pub fn sentences(text: &str) -> Vec<String> {
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    sentence::split(&text).map(|sentence| sentence.trim().into()).collect()
}

/// The deeds that `draft` reports, if it is made of these sentences. Only spacing and the shape of
/// quotation marks may differ.
pub fn consists_of(approved: &[Approved], draft: &str) -> Option<Vec<usize>> {
    let (mut rest, mut deeds) = (Some(draft.trim()).filter(|rest| !rest.is_empty())?, Vec::new());
    let mut unused = Vec::from_iter(approved);
    while !rest.is_empty() {
        let fitting =
            unused.iter().enumerate().filter_map(|(at, one)| Some((at, after(rest, &one.text)?)));
        let (at, left) = fitting.min_by_key(|(_, left)| left.len())?;
        let Approved { text, deed } = unused.remove(at);
        // Without its stop, a sentence would run on into the next and change what that says.
        let is_closed =
            sentence::has_stop(text) || left.is_empty() || left.starts_with(['\n', '\r']);
        rest = is_closed.then_some(left.trim_start())?;
        deeds.extend(*deed);
    }
    Some(deeds)
}

fn after<'a>(mut draft: &'a str, sentence: &str) -> Option<&'a str> {
    let straight = |c| match c {
        '‘' | '’' => '\'',
        '“' | '”' => '"',
        c => c,
    };
    for wanted in sentence.chars() {
        draft = match wanted {
            ' ' => draft.strip_prefix(char::is_whitespace)?.trim_start(),
            _ => draft.strip_prefix(|c| straight(c) == straight(wanted))?,
        };
    }
    let is_apart = draft.chars().next().is_none_or(char::is_whitespace)
        || sentence.ends_with(['。', '！', '？']);
    is_apart.then_some(draft)
}
