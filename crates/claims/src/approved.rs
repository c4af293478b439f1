//! The `approved` mode: a draft is approved sentences, each at most once, and nothing else.

use crate::sentence;

const ABBREVIATIONS: [&str; 12] =
    ["approx", "bzw", "ca", "cf", "etc", "excl", "incl", "inkl", "max", "min", "no", "vs"];

#[derive(Clone, Debug)]
pub struct Approved {
    /// With single spaces.
    pub text: String,
    /// The deeds that it reports.
    pub deeds: Vec<usize>,
}

/// The parts of an answer that can stand alone. Where that is in doubt, two stay as one.
pub fn sentences(text: &str) -> Vec<String> {
    let is_item = |line: &str| {
        let mark = line.split_whitespace().next().unwrap_or_default();
        matches!(mark.trim_start_matches(|c: char| c.is_ascii_digit()), "-" | "*" | "•" | "." | ")")
    };
    let spaced = Vec::from_iter(text.split_whitespace()).join(" ");
    // An item means nothing without what leads into its list.
    if text.lines().any(is_item) {
        return vec![spaced];
    }
    let (mut all, mut goes_on, mut open) = (Vec::<String>::new(), false, [0_usize; 2]);
    for part in sentence::split(&spaced) {
        match all.last_mut().filter(|_| goes_on || part.starts_with(char::is_lowercase)) {
            Some(last) => *last += part,
            None => all.push(part.into()),
        }
        let marks = [&['"', '“', '”', '„', '«', '»', '「', '」'][..], &['(', ')', '[', ']']];
        open.iter_mut().zip(marks).for_each(|(count, marks)| *count += part.matches(marks).count());
        goes_on = open.iter().any(|count| count % 2 == 1) || may_go_on(part.trim_end());
    }
    all.iter().map(|sentence| sentence.trim().into()).collect()
}

/// It asks what the next answers, or its stop may be an abbreviation's or an ordinal's.
fn may_go_on(part: &str) -> bool {
    let last = part.rsplit(' ').next().and_then(|last| last.strip_suffix('.')).unwrap_or("none");
    let is_title = last.len() <= 4
        && last.starts_with(char::is_uppercase)
        && last.chars().skip(1).all(char::is_lowercase);
    let is_ordinal = last.len() <= 2 && last.bytes().all(|byte| byte.is_ascii_digit());
    let is_initials = last.split('.').all(|letter| letter.chars().count() == 1);
    part.ends_with(['?', '？', '؟'])
        || is_title
        || is_ordinal
        || is_initials
        || ABBREVIATIONS.contains(&last)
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
        let Approved { text, deeds: reported } = unused.remove(at);
        // Without its stop, a sentence would run on into the next and change what that says.
        let is_closed =
            sentence::has_stop(text) || left.is_empty() || left.starts_with(['\n', '\r']);
        rest = is_closed.then_some(left.trim_start())?;
        deeds.extend(reported);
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
        || sentence.ends_with(sentence::needs_no_space);
    is_apart.then_some(draft)
}
