//! Globs as OPA matches them.
//!
//! OPA's glob library departs from its own documentation in corners: `?` can match nothing or
//! miss a multi-byte character, and a wildcard inside braces can fail to match. A match that
//! falls in such a corner is an error here.

use regex::Regex;
use regorus::Value;

use super::pattern::{self, Cache, Compiled, literal};
use super::{Args, Builtin, metered};
use crate::error::Outcome;
use crate::value::{ARRAY, BOOLEAN, NULL, STRING};

const BRACE_NESTING_MAX: usize = 8;
const MALFORMED: &str = "the glob is malformed";

pub(super) const TABLE: &[Builtin] = &[
    metered("glob.match", &[STRING, ARRAY | NULL, STRING], BOOLEAN, glob_match),
    metered("glob.quote_meta", &[STRING], STRING, |a| {
        let quote = |c| "*?\\[]{}".contains(c).then_some('\\').into_iter().chain([c]);
        Ok(a.text(0)?.chars().flat_map(quote).collect::<String>().into())
    }),
];

thread_local! {
    static CACHE: Cache<Glob> = const { Cache::new() };
}

enum Token {
    Text(String),
    /// `*`
    Segment,
    /// `**`
    Anything,
    /// `?`
    One,
    /// `[…]`, as a class of the `regex` crate.
    Class(String),
    /// `{…,…}`
    Choice(Vec<Vec<Token>>),
}

enum Glob {
    /// `prefix**suffix`, in which OPA lets the two ends overlap.
    Ends(String, String),
    General {
        documented: Regex,
        /// Matches every text on which OPA might say yes, if that is more than is documented.
        loose: Option<Regex>,
        /// Whether OPA might say no to a documented match.
        may_miss: bool,
        ascii_only: bool,
    },
}

pub(super) fn check(source: &str) -> Outcome<()> {
    pattern::check_length(source)?;
    sequence(&mut source.chars().peekable(), 0).map(drop)
}

fn glob_match(args: Args<'_>) -> Outcome<Value> {
    let (source, text) = (args.text(0)?, args.text(2)?);
    let mut delimiters = String::new();
    for delimiter in args.items(1) {
        let delimiter = super::text(delimiter)?;
        if delimiter.chars().count() != 1 || !delimiter.is_ascii() {
            return Err("a delimiter must be one ASCII character".into());
        }
        delimiters.push_str(delimiter);
    }
    if delimiters.is_empty() && matches!(args.get(1), Value::Array(_)) {
        delimiters.push('.');
    }
    // The delimiters are ASCII, so the mark between the two parts cannot be one of them.
    let key = [&delimiters, "§", source].concat();
    let compiled = CACHE.with(|cache| cache.get(&key, || compile(source, &delimiters)))?;
    match compiled.search(text)? {
        Glob::Ends(prefix, suffix) => {
            Ok((text.starts_with(prefix) && text.ends_with(suffix)).into())
        }
        Glob::General { documented, loose, may_miss, ascii_only } => {
            let matches = documented.is_match(text);
            let could_match = matches || loose.as_ref().is_some_and(|loose| loose.is_match(text));
            let doubtful = if matches { *may_miss } else { could_match };
            if doubtful || (*ascii_only && could_match && !text.is_ascii()) {
                return Err(
                    "OPA's result for this glob and text is unreliable; use `regex.match`".into()
                );
            }
            Ok(matches.into())
        }
    }
}

fn compile(source: &str, delimiters: &str) -> Outcome<Compiled<Glob>> {
    let tokens = sequence(&mut source.chars().peekable(), 0)?;
    let crosses = |token: &Token| {
        matches!(token, Token::Anything)
            || (delimiters.is_empty() && matches!(token, Token::Segment))
    };
    if let [Token::Text(prefix), middle @ .., Token::Text(suffix)] = tokens.as_slice()
        && middle.iter().all(crosses)
    {
        return Ok(Compiled { matcher: Glob::Ends(prefix.clone(), suffix.clone()), states: 0 });
    }
    let ordinary = match delimiters {
        "" => ".".to_owned(),
        _ => format!("[^{}]", delimiters.chars().map(literal).collect::<String>()),
    };
    let build = |loose| pattern::build(&format!("(?s)^{}$", translate(&tokens, &ordinary, loose)));
    let single = any(&tokens, &|token| matches!(token, Token::One | Token::Class(_)));
    let braces = any(&tokens, &|token| matches!(token, Token::Choice(_)));
    let wild_braces = any(
        &tokens,
        &|token| matches!(token, Token::Choice(options) if !options.iter().all(|o| matches!(o.as_slice(), [Token::Text(_)]))),
    );
    let matcher = Glob::General {
        documented: build(false)?,
        loose: (single || wild_braces).then(|| build(true)).transpose()?,
        may_miss: wild_braces,
        ascii_only: single || (braces && !source.is_ascii()),
    };
    Ok(Compiled { matcher, states: 2 * source.len() })
}

fn any(tokens: &[Token], test: &dyn Fn(&Token) -> bool) -> bool {
    tokens.iter().any(|token| {
        test(token)
            || matches!(token, Token::Choice(options) if options.iter().any(|o| any(o, test)))
    })
}

fn translate(tokens: &[Token], ordinary: &str, loose: bool) -> String {
    let optional = if loose { "?" } else { "" };
    let piece = |token: &Token| match token {
        Token::Text(text) => text.chars().map(literal).collect(),
        Token::Segment => format!("{ordinary}*"),
        Token::Anything => ".*".to_owned(),
        Token::One => format!("{ordinary}{optional}"),
        Token::Class(class) => format!("{class}{optional}"),
        Token::Choice(options) => {
            let options: Vec<String> =
                options.iter().map(|o| translate(o, ordinary, loose)).collect();
            format!("(?:{})", options.join("|"))
        }
    };
    tokens.iter().map(piece).collect()
}

type Chars<'a> = std::iter::Peekable<std::str::Chars<'a>>;

/// Reads to the end or, inside braces, up to a comma or the closing brace.
fn sequence(chars: &mut Chars<'_>, depth: usize) -> Outcome<Vec<Token>> {
    let mut tokens = Vec::new();
    while let Some(c) = chars.next_if(|c| depth == 0 || !",}".contains(*c)) {
        let token = match c {
            '*' if chars.next_if_eq(&'*').is_some() => Token::Anything,
            '*' => Token::Segment,
            '?' => Token::One,
            '[' => class(chars)?,
            '{' if depth < BRACE_NESTING_MAX => choice(chars, depth + 1)?,
            '{' => return Err(MALFORMED.into()),
            _ => {
                let c = plain(c, chars)?;
                if let Some(Token::Text(text)) = tokens.last_mut() {
                    text.push(c);
                    continue;
                }
                Token::Text(c.into())
            }
        };
        tokens.push(token);
    }
    Ok(tokens)
}

fn choice(chars: &mut Chars<'_>, depth: usize) -> Outcome<Token> {
    let mut options = Vec::new();
    loop {
        options.push(sequence(chars, depth)?);
        if chars.next().ok_or(MALFORMED)? == '}' {
            return Ok(Token::Choice(options));
        }
    }
}

/// A class is one range, as in `[a-z]`, or else a list of characters.
fn class(chars: &mut Chars<'_>) -> Outcome<Token> {
    let mut class = String::from(if chars.next_if_eq(&'!').is_some() { "[^" } else { "[" });
    let mut next = chars.next().filter(|c| *c != ']').ok_or(MALFORMED)?;
    if chars.next_if_eq(&'-').is_some() {
        let high = chars.next().filter(|high| next <= *high && next != '\0' && *high != '\u{fffd}');
        let (Some(high), Some(']')) = (high, chars.next()) else {
            return Err("a glob's class must be one range, or a list of characters".into());
        };
        return Ok(Token::Class(format!("{class}{}-{}]", literal(next), literal(high))));
    }
    while next != ']' {
        class.push_str(&literal(plain(next, chars)?));
        next = chars.next().ok_or(MALFORMED)?;
    }
    Ok(Token::Class(class + "]"))
}

fn plain(c: char, chars: &mut Chars<'_>) -> Outcome<char> {
    let c = if c == '\\' { chars.next() } else { Some(c) };
    c.filter(|c| !['\0', '\u{fffd}'].contains(c)).ok_or_else(|| MALFORMED.into())
}
