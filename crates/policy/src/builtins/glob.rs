//! Globs as OPA matches them.
//!
//! OPA's glob library departs from its own documentation in corners: `?` can miscount multi-byte
//! characters, and a star inside braces can fail to match or crash it. A glob or a match that
//! falls in such a corner is an error here.

use regex::Regex;
use regorus::Value;

use super::pattern::{self, Cache, Compiled, literal};
use super::{Args, Builtin, metered};
use crate::error::Outcome;
use crate::value::{ARRAY, BOOLEAN, NULL, STRING};

const GLOB_BYTES_MAX: usize = 1024;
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

#[derive(PartialEq)]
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
        doubt: Doubt,
    },
}

/// The texts, among those that match loosely, on which OPA cannot be trusted.
#[derive(Clone, Copy)]
enum Doubt {
    None,
    NotAscii,
    /// A lone `?` or class also matches the empty text.
    NotAsciiOrEmpty,
    /// Those that match only by an overlap, and those that are not ASCII if the glob is not.
    Overlap {
        ascii_glob: bool,
    },
}

pub(super) fn check(source: &str) -> Outcome<()> {
    parse(source).map(drop)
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
        Glob::General { documented, loose, doubt } => {
            let matches = documented.is_match(text);
            let doubtful = match *doubt {
                Doubt::None => false,
                Doubt::NotAscii => !text.is_ascii(),
                Doubt::NotAsciiOrEmpty => !text.is_ascii() || text.is_empty(),
                Doubt::Overlap { ascii_glob } => !matches || !(ascii_glob || text.is_ascii()),
            };
            if doubtful && loose.as_ref().is_some_and(|loose| loose.is_match(text)) {
                return Err(
                    "OPA's result for this glob and text is unreliable; use `regex.match`".into()
                );
            }
            Ok(matches.into())
        }
    }
}

fn compile(source: &str, delimiters: &str) -> Outcome<Compiled<Glob>> {
    let tokens = parse(source)?;
    let crosses = |token: &Token| {
        *token == Token::Anything || (delimiters.is_empty() && *token == Token::Segment)
    };
    // OPA takes a class of one character for text.
    let text = |token: &Token| match token {
        Token::Text(text) => Some(text.clone()),
        Token::Class(class) => {
            source.chars().find(|c| *class == format!("[{}]", literal(*c))).map(String::from)
        }
        _ => None,
    };
    if let [first, middle, last] = tokens.as_slice()
        && crosses(middle)
        && let (Some(prefix), Some(suffix)) = (text(first), text(last))
    {
        return Ok(Compiled { matcher: Glob::Ends(prefix, suffix), states: 0 });
    }
    let is_wild = |token: &Token| !matches!(token, Token::Text(_) | Token::Choice(_));
    if delimiters.len() > 1
        && any(&tokens, &|run| matches!(run, [a, b, ..] if is_wild(a) && is_wild(b)))
    {
        return Err("OPA ignores the delimiters between adjacent wildcards; give only one".into());
    }
    let ordinary = match delimiters {
        "" => ".".to_owned(),
        _ => format!("[^{}]", delimiters.chars().map(literal).collect::<String>()),
    };
    let braces = any(&tokens, &|run| matches!(run, [Token::Choice(_), ..]));
    // A class that lists ASCII characters cannot match a part of a longer character.
    let is_open = |run: &[Token]| match run {
        [Token::Class(class), ..] => class.starts_with("[^") || !source.is_ascii(),
        _ => matches!(run, [Token::One, ..]),
    };
    let (doubt, loosely) = match (any(&tokens, &is_open), tokens.len()) {
        (true, 1) => (Doubt::NotAsciiOrEmpty, "."),
        (true, _) => (Doubt::NotAscii, "."),
        _ if has_wild_braces(&tokens) => {
            (Doubt::Overlap { ascii_glob: source.is_ascii() }, &*ordinary)
        }
        _ if braces && !source.is_ascii() => (Doubt::NotAscii, &*ordinary),
        _ => (Doubt::None, ""),
    };
    let build =
        |ordinary, loose| pattern::build(&format!("(?s)^{}$", translate(&tokens, ordinary, loose)));
    let loose = (!matches!(doubt, Doubt::None)).then(|| build(loosely, true)).transpose()?;
    let matcher = Glob::General { documented: build(&ordinary, false)?, loose, doubt };
    Ok(Compiled { matcher, states: 2 * source.len() })
}

fn has_single(tokens: &[Token]) -> bool {
    any(tokens, &|run| matches!(run, [Token::One | Token::Class(_), ..]))
}

/// Whether some option in braces is other than plain text.
fn has_wild_braces(tokens: &[Token]) -> bool {
    let is_text = |option: &Vec<Token>| matches!(option.as_slice(), [Token::Text(_)]);
    any(tokens, &|run| matches!(run, [Token::Choice(options), ..] if !options.iter().all(is_text)))
}

impl Token {
    fn is_star(&self) -> bool {
        matches!(self, Token::Segment | Token::Anything)
    }
}

/// Whether the test holds from some position on, inside braces or not.
fn any(tokens: &[Token], test: &dyn Fn(&[Token]) -> bool) -> bool {
    let inside = |token: &Token| matches!(token, Token::Choice(all) if all.iter().any(|option| any(option, test)));
    tokens.iter().any(inside) || (0..tokens.len()).filter_map(|start| tokens.get(start..)).any(test)
}

/// Whether a glob ends in text and braces on which OPA misses nothing, as in `**/{.env,*.pem}`.
///
/// OPA moves what the options share out of the braces. It then goes wrong if an option is left
/// empty, if the first has a star and a later one has none, or if `**` is left before a moved `*`.
fn is_plain_choice(tokens: &[Token]) -> bool {
    let ([Token::Choice(options)] | [.., Token::Text(_), Token::Choice(options)]) = tokens else {
        return false;
    };
    if tokens.iter().filter(|token| matches!(token, Token::Choice(_))).count() > 1 {
        return false;
    }
    let mut options: Vec<&[Token]> = options.iter().map(Vec::as_slice).collect();
    let alone = tokens.len() == 1;
    let (mut moved, mut star_follows) = (false, false);
    for (split, at_end) in
        [<[Token]>::split_first, <[Token]>::split_last].into_iter().zip([false, true])
    {
        while let Some(parts) =
            options.iter().map(|option| split(option)).collect::<Option<Vec<_>>>()
            && parts.iter().zip(parts.iter().skip(1)).all(|(a, b)| a.0 == b.0)
        {
            star_follows |= at_end && matches!(parts.first(), Some((Token::Segment, _)));
            options = parts.into_iter().map(|(_, rest)| rest).collect();
            moved = true;
        }
    }
    let starred = |option: &&[Token]| option.iter().any(Token::is_star);
    let simple = |option: &&[Token]| {
        !option.is_empty() && !any(option, &|run| matches!(run, [Token::Choice(_), ..]))
    };
    let bare_star = |option: &&[Token]| option.iter().all(Token::is_star);
    options.iter().all(simple)
        && !(star_follows && options.iter().any(|option| option.contains(&Token::Anything)))
        && !(moved && options.iter().any(bare_star))
        && ((alone && !moved)
            || options.iter().all(starred)
            || !options.first().is_some_and(starred))
}

/// A loose translation lets `?` and classes match anything, and lets texts overlap across stars.
fn translate(tokens: &[Token], ordinary: &str, loose: bool) -> String {
    let escape = |text: &str| text.chars().map(literal).collect::<String>();
    let mut out = String::new();
    let mut before_stars: Option<(&str, usize)> = None;
    for token in tokens {
        match token {
            Token::Text(text) => {
                let overlaps = |(before, start): (&str, usize)| {
                    let cuts = (1..=text.len()).filter_map(|at| text.split_at_checked(at));
                    let rests = cuts.filter(|(shared, _)| before.ends_with(shared));
                    (start, rests.map(|(_, rest)| format!("|{}", escape(rest))).collect::<String>())
                };
                match before_stars.filter(|_| loose).map(overlaps) {
                    Some((start, rests)) => {
                        let stars = out.split_off(start);
                        out.push_str(&format!("(?:{stars}{}{rests})", escape(text)));
                    }
                    None => out.push_str(&escape(text)),
                }
                before_stars = Some((text, out.len()));
                continue;
            }
            Token::Segment => out.push_str(&format!("{ordinary}*")),
            Token::Anything => out.push_str(".*"),
            Token::One | Token::Class(_) if loose => out.push_str(".*"),
            Token::One => out.push_str(ordinary),
            Token::Class(class) => out.push_str(class),
            Token::Choice(options) => {
                let options: Vec<String> =
                    options.iter().map(|o| translate(o, ordinary, loose)).collect();
                out.push_str(&format!("(?:{})", options.join("|")));
            }
        }
        before_stars = before_stars.filter(|_| token.is_star());
    }
    out
}

type Chars<'a> = std::iter::Peekable<std::str::Chars<'a>>;

fn parse(source: &str) -> Outcome<Vec<Token>> {
    if source.len() > GLOB_BYTES_MAX {
        return Err("the glob is too long".into());
    }
    let tokens = sequence(&mut source.chars().peekable(), 0)?;
    if any(&tokens, &|run| matches!(run, [Token::Anything, next, ..] if next.is_star())) {
        return Err("the glob has three stars in a row".into());
    }
    if has_wild_braces(&tokens) && (has_single(&tokens) || !is_plain_choice(&tokens)) {
        return Err("OPA mishandles these braces; put options without a star first, or write a glob for each".into());
    }
    Ok(tokens)
}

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
            let varied = options.iter().any(|option| Some(option) != options.first());
            return if varied {
                Ok(Token::Choice(options))
            } else {
                Err("a glob's braces need two different options".into())
            };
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
