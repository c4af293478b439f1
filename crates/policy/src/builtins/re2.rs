//! Translates Go's regular expressions into those of the `regex` crate.
//!
//! The two look alike and differ quietly: in Go `\d`, `\w`, `\s` and `\b` are ASCII, a class
//! cannot nest, `a{,2}` is literal text, and `a**` is an error. So nothing passes through
//! untouched. Each piece is read by Go's rules and written in a form with one meaning.

use std::collections::BTreeSet;

use super::pattern::literal;

const REPEAT_MAX: usize = 1000;
const GROUP_NESTING_MAX: usize = 50;
const STATES_MAX: usize = 100_000;
/// What a Unicode class counts for, since it compiles to many states.
const UNICODE_CLASS_STATES: usize = 300;
const POSIX_CLASSES: [&str; 14] = [
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct",
    "space", "upper", "word", "xdigit",
];
/// The general categories and scripts that both libraries know by the same name.
const UNICODE_CLASSES: &str = "L Lu Ll Lt Lm Lo M Mn Mc Me N Nd Nl No P Pc Pd Ps Pe Pi Pf Po S Sm Sc Sk So \
    Z Zs Zl Zp Cc Cf Co Arabic Armenian Bengali Cyrillic Devanagari Georgian Greek Han Hangul Hebrew \
    Hiragana Katakana Latin Tamil Thai";
/// Letters that became each other's case after Unicode 15, which is Go's version.
const NEW_CASE_PAIRS: [(char, char); 8] = [
    ('\u{19b}', '\u{a7dc}'),
    ('\u{264}', '\u{a7cb}'),
    ('\u{390}', '\u{1fd3}'),
    ('\u{3b0}', '\u{1fe3}'),
    ('\u{1c89}', '\u{1c8a}'),
    ('\u{a7cc}', '\u{a7cd}'),
    ('\u{a7da}', '\u{a7db}'),
    ('\u{fb05}', '\u{fb06}'),
];

pub(super) struct Translation {
    pub pattern: String,
    pub states: usize,
    /// Each group's name, in order. Names are kept here because Go allows repeats.
    pub names: Vec<String>,
    /// The characters that this pattern treats differently in the two versions of Unicode.
    pub doubtful: BTreeSet<char>,
    /// Whether a repeat can match nothing. The libraries then agree on whether the text matches,
    /// but not always on where.
    pub repeats_nothing: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flaw {
    /// Go refuses the pattern.
    Invalid,
    /// Go refuses it, though other dialects have it.
    LookAround,
    /// Go may accept it, and it is not translated.
    Unsupported,
    TooLarge,
}

type Read<T> = Result<T, Flaw>;

pub(super) fn translate(pattern: &str) -> Read<Translation> {
    let mut reader = Reader {
        rest: pattern,
        names: Vec::new(),
        doubtful: BTreeSet::new(),
        repeats_nothing: false,
    };
    let piece = reader.alternatives(Flags::default(), 0)?;
    let Reader { rest: "", names, doubtful, repeats_nothing } = reader else {
        return Err(Flaw::Invalid);
    };
    Ok(Translation { pattern: piece.text, states: piece.states, names, doubtful, repeats_nothing })
}

struct Reader<'a> {
    rest: &'a str,
    names: Vec<String>,
    doubtful: BTreeSet<char>,
    repeats_nothing: bool,
}

#[derive(Clone, Copy, Default)]
struct Flags {
    fold_case: bool,
    multi_line: bool,
    dot_all: bool,
    lazy: bool,
}

#[derive(Default)]
struct Piece {
    text: String,
    states: usize,
    /// The largest product of nested counted repeats, which Go limits.
    copies: usize,
    can_be_empty: bool,
}

impl Piece {
    fn consuming(text: String, flags: Flags) -> Piece {
        let states =
            1 + usize::from(text.contains("{Age")) * UNICODE_CLASS_STATES + text.len() / 32;
        let text = if flags.fold_case { format!("(?i:{text})") } else { text };
        Piece { text, states, copies: 1, can_be_empty: false }
    }

    fn assertion(text: &str) -> Piece {
        Piece { text: text.to_owned(), states: 1, copies: 1, can_be_empty: true }
    }
}

impl Reader<'_> {
    /// Reads up to a closing parenthesis or the end.
    fn alternatives(&mut self, mut flags: Flags, depth: usize) -> Read<Piece> {
        let mut whole = Piece::default();
        loop {
            let mut sequence: Vec<Piece> = Vec::new();
            while !(self.rest.is_empty() || self.rest.starts_with(['|', ')'])) {
                self.item(&mut sequence, &mut flags, depth)?;
            }
            whole.can_be_empty |= sequence.iter().all(|piece| piece.can_be_empty);
            for piece in sequence {
                whole.text.push_str(&piece.text);
                whole.states += piece.states;
                whole.copies = whole.copies.max(piece.copies);
            }
            if whole.states > STATES_MAX {
                return Err(Flaw::TooLarge);
            }
            if !self.eat("|") {
                return Ok(whole);
            }
            whole.text.push('|');
        }
    }

    fn item(&mut self, sequence: &mut Vec<Piece>, flags: &mut Flags, depth: usize) -> Read<()> {
        if let Some(bounds) = self.bounds()? {
            let piece = self.repeat(sequence.pop().ok_or(Flaw::Invalid)?, bounds, *flags)?;
            sequence.push(piece);
            return Ok(());
        }
        if self.eat("\\Q") {
            let (quoted, rest) = self.rest.split_once("\\E").unwrap_or((self.rest, ""));
            self.rest = rest;
            sequence.extend(quoted.chars().map(|c| self.character(c, *flags)));
            return Ok(());
        }
        let assertions =
            [("\\A", "\\A"), ("\\z", "\\z"), ("\\b", "(?-u:\\b)"), ("\\B", "(?-u:\\B)")];
        if let Some((_, text)) = assertions.into_iter().find(|(go, _)| self.eat(go)) {
            sequence.push(Piece::assertion(text));
            return Ok(());
        }
        if let Some(class) = self.named_class(*flags)? {
            sequence.push(Piece::consuming(class, *flags));
            return Ok(());
        }
        sequence.push(match self.next()? {
            '(' => match self.group(flags, depth)? {
                Some(group) => group,
                None => return Ok(()),
            },
            '^' => Piece::assertion(if flags.multi_line { "(?m:^)" } else { "\\A" }),
            '$' => Piece::assertion(if flags.multi_line { "(?m:$)" } else { "\\z" }),
            '.' => Piece::consuming(
                if flags.dot_all { "(?s:.)" } else { "." }.to_owned(),
                Flags::default(),
            ),
            '[' => Piece::consuming(self.class(*flags)?, *flags),
            '\\' => self.escape().map(|c| self.character(c, *flags))?,
            c => self.character(c, *flags),
        });
        Ok(())
    }

    fn character(&mut self, c: char, flags: Flags) -> Piece {
        self.note_cases(c, c, flags);
        Piece::consuming(literal(c), flags)
    }

    /// Notes the letters that a range would match only by a case that Go does not know.
    fn note_cases(&mut self, low: char, high: char, flags: Flags) {
        if !flags.fold_case || high.is_ascii() {
            return;
        }
        let garay = ('\u{10d50}'..='\u{10d65}').zip('\u{10d70}'..);
        for (a, b) in NEW_CASE_PAIRS.into_iter().chain(garay) {
            match [a, b].map(|c| (low..=high).contains(&c)) {
                [true, false] => self.doubtful.extend([b]),
                [false, true] => self.doubtful.extend([a]),
                _ => {}
            }
        }
    }

    /// Reads a repeat operator. A brace that does not start one is literal text.
    fn bounds(&mut self) -> Read<Option<(usize, Option<usize>)>> {
        let simple = [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))];
        if let Some((_, bounds)) = simple.into_iter().find(|(operator, _)| self.eat(operator)) {
            return Ok(Some(bounds));
        }
        let Some(opened) = self.rest.strip_prefix('{') else { return Ok(None) };
        let closed = opened.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',');
        let (Some(inside), Some(rest)) = (opened.strip_suffix(closed), closed.strip_prefix('}'))
        else {
            return Ok(None);
        };
        let number = |digits: &str| {
            let well_formed = !digits.is_empty()
                && !digits.contains(',')
                && (digits == "0" || !digits.starts_with('0'));
            well_formed.then(|| digits.parse().unwrap_or(usize::MAX))
        };
        let bounds = match inside.split_once(',') {
            None => number(inside).map(|count| (count, Some(count))),
            Some((least, "")) => number(least).map(|least| (least, None)),
            Some((least, most)) => number(least).zip(number(most).map(Some)),
        };
        let Some((least, most)) = bounds else { return Ok(None) };
        self.rest = rest;
        if most.unwrap_or(least) > REPEAT_MAX || most.is_some_and(|most| most < least) {
            return Err(Flaw::Invalid);
        }
        Ok(bounds)
    }

    fn repeat(
        &mut self,
        piece: Piece,
        (least, most): (usize, Option<usize>),
        flags: Flags,
    ) -> Read<Piece> {
        let lazy = if self.eat("?") == flags.lazy { "" } else { "?" };
        let count = most.unwrap_or(least).max(1);
        let copies = if most == Some(0) { 1 } else { piece.copies.max(1) * count };
        if copies > REPEAT_MAX || self.bounds()?.is_some() {
            return Err(Flaw::Invalid);
        }
        // The `regex` crate drops a group that is repeated no times, and renumbers the rest.
        self.repeats_nothing |= (piece.can_be_empty && most != Some(1)) || most == Some(0);
        let most = most.map(|most| most.to_string()).unwrap_or_default();
        Ok(Piece {
            text: format!("(?:{}){{{least},{most}}}{lazy}", piece.text),
            states: (piece.states + 1).saturating_mul(count).min(STATES_MAX + 1),
            copies,
            can_be_empty: piece.can_be_empty || least == 0,
        })
    }

    /// Reads what follows `(`. Gives nothing for `(?i)`, which only changes the flags.
    fn group(&mut self, outer: &mut Flags, depth: usize) -> Read<Option<Piece>> {
        let (mut flags, mut open) = (*outer, "(");
        if ["?=", "?!", "?<=", "?<!"].into_iter().any(|start| self.eat(start)) {
            return Err(Flaw::LookAround);
        }
        if self.eat("?P<") || self.eat("?<") {
            let (name, rest) = self.rest.split_once('>').ok_or(Flaw::Invalid)?;
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(Flaw::Invalid);
            }
            self.names.push(name.to_owned());
            self.rest = rest;
        } else if self.eat("?") {
            if self.flags(&mut flags)? == ')' {
                *outer = flags;
                return Ok(None);
            }
            open = "(?:";
        } else {
            self.names.push(String::new());
        }
        if depth == GROUP_NESTING_MAX {
            return Err(Flaw::TooLarge);
        }
        let inner = self.alternatives(flags, depth + 1)?;
        if !self.eat(")") {
            return Err(Flaw::Invalid);
        }
        Ok(Some(Piece {
            text: format!("{open}{})", inner.text),
            states: inner.states + 1,
            ..inner
        }))
    }

    /// Reads flags and returns the `:` or `)` that ends them.
    fn flags(&mut self, flags: &mut Flags) -> Read<char> {
        let (mut on, mut dangling) = (true, false);
        loop {
            let c = self.next()?;
            match c {
                'i' => flags.fold_case = on,
                'm' => flags.multi_line = on,
                's' => flags.dot_all = on,
                'U' => flags.lazy = on,
                '-' if on => on = false,
                ':' | ')' if !dangling => return Ok(c),
                _ => return Err(Flaw::Invalid),
            }
            dangling = c == '-';
        }
    }

    /// Reads what follows `[`.
    fn class(&mut self, flags: Flags) -> Read<String> {
        let mut text = String::from(if self.eat("^") { "[^" } else { "[" });
        let mut first = true;
        while first || !self.eat("]") {
            first = false;
            if let Some((name, rest)) =
                self.rest.strip_prefix("[:").and_then(|rest| rest.split_once(":]"))
            {
                if !POSIX_CLASSES.contains(&name.strip_prefix('^').unwrap_or(name)) {
                    return Err(Flaw::Invalid);
                }
                text.push_str(&format!("[[:{name}:]]"));
                self.rest = rest;
            } else if let Some(class) = self.named_class(flags)? {
                text.push_str(&class);
            } else {
                let low = self.class_character()?;
                let high = if !self.rest.starts_with("-]") && self.eat("-") {
                    self.class_character()?
                } else {
                    low
                };
                if high < low {
                    return Err(Flaw::Invalid);
                }
                self.note_cases(low, high, flags);
                text.push_str(&format!("{}-{}", literal(low), literal(high)));
            }
        }
        Ok(text + "]")
    }

    fn class_character(&mut self) -> Read<char> {
        if self.eat("\\") { self.escape() } else { self.next() }
    }

    /// Reads `\d`, `\pL` and their like.
    fn named_class(&mut self, flags: Flags) -> Read<Option<String>> {
        let mut chars = self.rest.chars();
        let (Some('\\'), Some(letter @ ('d' | 'D' | 's' | 'S' | 'w' | 'W' | 'p' | 'P'))) =
            (chars.next(), chars.next())
        else {
            return Ok(None);
        };
        self.rest = chars.as_str();
        let mut negated = letter.is_ascii_uppercase();
        let members = match letter.to_ascii_lowercase() {
            'd' => "0-9".to_owned(),
            's' => r"\t\n\f\r\x20".to_owned(),
            'w' => "0-9A-Za-z_".to_owned(),
            _ => {
                let name = if self.eat("{") {
                    let (name, rest) = self.rest.split_once('}').ok_or(Flaw::Invalid)?;
                    self.rest = rest;
                    negated ^= name.starts_with('^');
                    name.strip_prefix('^').unwrap_or(name).to_owned()
                } else {
                    self.next()?.to_string()
                };
                let folds_alike =
                    !flags.fold_case || ["L", "N", "Nd", "P", "Z"].contains(&name.as_str());
                if name == "Any" && !negated {
                    return Ok(Some(r"[\x00-\x{10ffff}]".to_owned()));
                }
                if !folds_alike || !UNICODE_CLASSES.split_whitespace().any(|known| known == name) {
                    return Err(Flaw::Unsupported);
                }
                // The first changed its category. The others are new cases of old letters.
                self.doubtful.insert('\u{1171e}');
                self.doubtful.extend(['\u{a7cb}', '\u{a7dc}'].iter().filter(|_| flags.fold_case));
                format!(r"[\p{{{name}}}&&\p{{Age=15.0}}]")
            }
        };
        Ok(Some(format!("[{}{members}]", if negated { "^" } else { "" })))
    }

    /// Reads the character that follows a backslash.
    fn escape(&mut self) -> Read<char> {
        let is_octal = |c: char| c.is_digit(8);
        let code = match self.next()? {
            'a' => 7,
            'f' => 12,
            'n' => 10,
            'r' => 13,
            't' => 9,
            'v' => 11,
            // One digit alone, other than zero, would be a back-reference.
            c @ '0'..='7' if c == '0' || self.rest.starts_with(is_octal) => {
                let mut code = u32::from(c) - u32::from('0');
                for _ in 0..2 {
                    if self.rest.starts_with(is_octal) {
                        code = code * 8 + u32::from(self.next()?) - u32::from('0');
                    }
                }
                code
            }
            'x' => {
                let split = if self.eat("{") {
                    self.rest.split_once('}')
                } else {
                    self.rest.split_at_checked(2)
                };
                let (digits, rest) =
                    split.filter(|(digits, _)| !digits.starts_with('+')).ok_or(Flaw::Invalid)?;
                self.rest = rest;
                u32::from_str_radix(digits, 16).map_err(|_| Flaw::Invalid)?
            }
            c if c.is_ascii() && !c.is_ascii_alphanumeric() => u32::from(c),
            _ => return Err(Flaw::Invalid),
        };
        char::from_u32(code).ok_or(Flaw::Unsupported)
    }

    fn next(&mut self) -> Read<char> {
        let mut chars = self.rest.chars();
        let next = chars.next().ok_or(Flaw::Invalid)?;
        self.rest = chars.as_str();
        Ok(next)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }
}
