//! The `regex.*` functions.

use std::rc::Rc;

use regex::{Captures, Regex};
use regorus::Value;

use super::pattern::{self, Cache, Compiled};
use super::re2::{self, Flaw, Translation};
use super::{Args, Builtin, metered};
use crate::error::{Cause, Outcome};
use crate::meter;
use crate::value::{self, ARRAY, BOOLEAN, NUMBER, STRING};

/// A pattern with fewer states always fits once compiled, so loading need not try it.
const SURE_STATES_MAX: usize = 10_000;

pub(super) const TABLE: &[Builtin] = &[
    metered("regex.match", &[STRING, STRING], BOOLEAN, |a| is_match(a.text(0)?, a.text(1)?)),
    metered("regex.is_valid", &[STRING], BOOLEAN, |a| {
        pattern::check_length(a.text(0)?)?;
        meter::spend(a.text(0)?.len() * 20)?;
        match re2::translate(a.text(0)?) {
            Err(flaw @ (Flaw::Unsupported | Flaw::TooLarge)) => Err(explain(flaw)),
            read => Ok(read.is_ok().into()),
        }
    }),
    metered("regex.find_n", &[STRING, STRING, NUMBER], ARRAY, |a| {
        find(a, |found| group(found, 0).into())
    }),
    metered("regex.find_all_string_submatch_n", &[STRING, STRING, NUMBER], ARRAY, |a| {
        find(a, |found| value::strings((0..found.len()).map(|number| group(found, number))))
    }),
    metered("regex.split", &[STRING, STRING], ARRAY, split),
    metered("regex.replace", &[STRING, STRING, STRING], STRING, replace),
    metered("regex.template_match", &[STRING, STRING, STRING, STRING], BOOLEAN, template_match),
];

type Expression = Compiled<(Regex, Translation)>;

thread_local! {
    static CACHE: Cache<(Regex, Translation)> = const { Cache::new() };
}

pub(super) fn check(source: &str) -> Outcome<()> {
    pattern::check_length(source)?;
    let translation = re2::translate(source).map_err(explain)?;
    if translation.states > SURE_STATES_MAX {
        pattern::build(&translation.pattern)?;
    }
    Ok(())
}

fn explain(flaw: Flaw) -> Cause {
    match flaw {
        Flaw::Invalid => "the pattern is not a valid RE2 expression".into(),
        Flaw::LookAround => "RE2 has no look-ahead or look-behind; use a second match".into(),
        Flaw::Unsupported => "the pattern has a `\\p` class or code that is not supported".into(),
        Flaw::TooLarge => "the pattern is too large; limit a length with `count`".into(),
    }
}

fn compile(source: &str) -> Outcome<Rc<Expression>> {
    CACHE.with(|cache| {
        cache.get(source, || {
            let translation = re2::translate(source).map_err(explain)?;
            let states = translation.states;
            Ok(Compiled { matcher: (pattern::build(&translation.pattern)?, translation), states })
        })
    })
}

/// Pays for a search, and refuses a text that the two libraries' Unicode tables treat differently.
fn prepare<'e>(expression: &'e Expression, text: &str) -> Outcome<&'e (Regex, Translation)> {
    let matcher = expression.search(text)?;
    let doubtful = &matcher.1.doubtful;
    if !doubtful.is_empty() && !text.is_ascii() {
        meter::spend(text.len())?;
        if text.chars().any(|c| doubtful.contains(&c)) {
            return Err("the text has a character that differs between versions of Unicode".into());
        }
    }
    Ok(matcher)
}

fn is_match(source: &str, text: &str) -> Outcome<Value> {
    let expression = compile(source)?;
    let (regex, translation) = prepare(&expression, text)?;
    if !text.is_ascii() && translation.pattern.contains("\\B") {
        return Err(INSIDE_A_CHARACTER.into());
    }
    Ok(regex.is_match(text).into())
}

const INSIDE_A_CHARACTER: &str = "`\\B` is supported only on ASCII text";

/// Visits the first `most` matches, which do not overlap.
fn each_match<'t>(
    expression: &Expression,
    text: &'t str,
    most: usize,
    mut visit: impl FnMut(&Captures<'t>) -> Outcome<()>,
) -> Outcome<()> {
    let (regex, translation) = prepare(expression, text)?;
    if translation.repeats_nothing {
        return Err("the pattern repeats something that can be empty".into());
    }
    if !text.is_ascii() && translation.pattern.contains("\\B") {
        return Err(INSIDE_A_CHARACTER.into());
    }
    for found in regex.captures_iter(text).take(most) {
        // Each search may read to the end of the text, though few do.
        meter::reserve_values(4 + 2 * found.len() + text.len() / 2048)?;
        meter::reserve_bytes(found.len().saturating_mul(group(&found, 0).len()))?;
        visit(&found)?;
    }
    Ok(())
}

fn group<'t>(found: &Captures<'t>, number: usize) -> &'t str {
    found.get(number).map_or("", |group| group.as_str())
}

fn find(args: Args<'_>, render: fn(&Captures<'_>) -> Value) -> Outcome<Value> {
    let most = usize::try_from(args.integer(2)?).unwrap_or(usize::MAX);
    let mut all = Vec::new();
    each_match(&*compile(args.text(0)?)?, args.text(1)?, most, |found| {
        all.push(render(found));
        Ok(())
    })?;
    Ok(all.into())
}

/// An empty match at either end of the text gives no empty piece there.
fn split(args: Args<'_>) -> Outcome<Value> {
    let (source, text) = (args.text(0)?, args.text(1)?);
    let (mut pieces, mut from, mut last_start) = (Vec::new(), 0, 0);
    each_match(&*compile(source)?, text, usize::MAX, |found| {
        let found = found.get_match();
        if found.end() > 0 {
            pieces.extend(text.get(from..found.start()));
        }
        (from, last_start) = (found.end(), found.start());
        Ok(())
    })?;
    if last_start < text.len() || (text.is_empty() && !source.is_empty()) {
        pieces.extend(text.get(from..));
    }
    Ok(value::strings(pieces))
}

fn replace(args: Args<'_>) -> Outcome<Value> {
    let (text, expression, template) = (args.text(0)?, compile(args.text(1)?)?, args.text(2)?);
    let (mut replaced, mut from) = (String::new(), 0);
    each_match(&expression, text, usize::MAX, |found| {
        replaced.push_str(text.get(from..found.get_match().start()).unwrap_or_default());
        from = found.get_match().end();
        expand(template, found, &expression.matcher.1.names, &mut replaced)
    })?;
    Ok((replaced + text.get(from..).unwrap_or_default()).into())
}

/// Writes a template, with `$1`, `${name}` and `$$` filled in. Any other `$` stays.
fn expand(
    mut template: &str,
    found: &Captures<'_>,
    names: &[String],
    out: &mut String,
) -> Outcome<()> {
    meter::reserve_bytes(template.len())?;
    while let Some((before, rest)) = template.split_once('$') {
        out.push_str(before);
        let inside = rest.strip_prefix('{').unwrap_or(rest);
        let after = inside.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        if after.starts_with(|c: char| !c.is_ascii() && c.is_alphanumeric()) {
            return Err("a group's name must be ASCII; write `${1}`".into());
        }
        let name = inside.strip_suffix(after).unwrap_or_default();
        let after = if rest.starts_with('{') { after.strip_prefix('}') } else { Some(after) };
        let Some(after) = after.filter(|_| !name.is_empty()) else {
            out.push('$');
            template = rest.strip_prefix('$').unwrap_or(rest);
            continue;
        };
        let numbered = name.parse().ok().filter(|_| name == "0" || !name.starts_with('0'));
        let named = || {
            (1..)
                .zip(names)
                .find(|(n, own)| *own == name && found.get(*n).is_some())
                .map(|(n, _)| n)
        };
        let text = numbered.or_else(named).map_or("", |number| group(found, number));
        meter::reserve_bytes(text.len() + names.len() + 16)?;
        out.push_str(text);
        template = after;
    }
    out.push_str(template);
    Ok(())
}

/// The template is literal text, with expressions between the two delimiters.
fn template_match(args: Args<'_>) -> Outcome<Value> {
    let (&[open], &[close]) = (args.text(2)?.as_bytes(), args.text(3)?.as_bytes()) else {
        return Err("a delimiter must be one byte".into());
    };
    pattern::check_length(args.text(0)?)?;
    meter::spend(args.text(0)?.len() * 20)?;
    let (mut source, mut inner, mut depth) = (String::from("^"), String::new(), 0_usize);
    for c in args.text(0)?.chars() {
        let (opens, closes) = (c == char::from(open), c == char::from(close));
        match depth {
            0 if opens => {}
            0 if closes => return Err("the delimiters are not balanced".into()),
            0 => source.push_str(&pattern::literal(c)),
            1 if closes && !opens => {
                re2::translate(&format!("^{inner}$")).map_err(explain)?;
                source.push_str(&format!("({})", std::mem::take(&mut inner)));
            }
            _ => inner.push(c),
        }
        depth = if opens { depth + 1 } else { depth - usize::from(closes) };
    }
    if depth > 0 {
        return Err("the delimiters are not balanced".into());
    }
    is_match(&(source + "$"), args.text(1)?)
}
