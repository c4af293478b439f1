//! `sprintf` and `strings.render_template`: the parts of Go's formatting that policies use.

use regorus::Value;

use super::{Args, Builtin, metered, pattern};
use crate::error::Outcome;
use crate::meter;
use crate::number::{self, Decimal};
use crate::value::{self, ARRAY, OBJECT, STRING};

const WIDTH_MAX: usize = 1000;
const UNSUPPORTED: &str = "the format is not supported for this value; `%v` takes any";

pub(super) const TABLE: &[Builtin] = &[
    metered("sprintf", &[STRING, ARRAY], STRING, sprintf),
    metered("strings.render_template", &[STRING, OBJECT], STRING, render_template),
];

/// What OPA hands to Go for a value: anything but a number goes as text.
enum Operand {
    Integer(i64),
    Big(String),
    Float(f64),
    Text(String),
}

#[derive(Default)]
struct Directive {
    left: bool,
    plus: bool,
    zero: bool,
    width: usize,
    precision: Option<usize>,
}

fn sprintf(args: Args<'_>) -> Outcome<Value> {
    let (mut rest, mut operands, mut out) = (args.text(0)?, args.items(1).iter(), String::new());
    while let Some((before, after)) = rest.split_once('%') {
        out.push_str(before);
        let tail = after.trim_start_matches(|c: char| c.is_ascii_digit() || "+-.".contains(c));
        let directive = Directive::parse(after.strip_suffix(tail).unwrap_or_default())?;
        let mut tail = tail.chars();
        match tail.next() {
            None => out.push_str("%!(NOVERB)"),
            Some('%') => out.push('%'),
            Some(verb) if !verb.is_ascii_alphabetic() => return Err(UNSUPPORTED.into()),
            Some(verb) => match operands.next() {
                Some(value) => out.push_str(&directive.show(verb, value)?),
                None => out.push_str(&format!("%!{verb}(MISSING)")),
            },
        }
        rest = tail.as_str();
    }
    out.push_str(rest);
    let extra = operands.map(|value| Directive::default().typed(&Operand::of(value)?));
    let extra = extra.collect::<Outcome<Vec<_>>>()?;
    if !extra.is_empty() {
        out.push_str(&format!("%!(EXTRA {})", extra.join(", ")));
    }
    Ok(out.into())
}

impl Operand {
    fn of(value: &Value) -> Outcome<Operand> {
        if let Value::String(text) = value {
            return Ok(Operand::Text(text.to_string()));
        }
        if value::kind(value) != value::NUMBER {
            return rego_text(value).map(Operand::Text);
        }
        let decimal = Decimal::of(value)?;
        if decimal.exponent < 0 {
            return Ok(Operand::Float(decimal.nearest_float()));
        }
        let text = number::spell(value)?;
        Ok(text.parse().map_or(Operand::Big(text), Operand::Integer))
    }
}

impl Directive {
    fn parse(text: &str) -> Outcome<Directive> {
        let sizes = text.trim_start_matches(['+', '-', '0']);
        let flags = text.strip_suffix(sizes).unwrap_or_default();
        let size = |digits: &str| match digits {
            "" => Ok(0),
            _ => digits
                .parse()
                .ok()
                .filter(|n| *n <= WIDTH_MAX && !digits.starts_with('+'))
                .ok_or(UNSUPPORTED),
        };
        let (width, precision) = sizes.split_once('.').map_or((sizes, None), |(w, p)| (w, Some(p)));
        let (left, plus, zero) = (flags.contains('-'), flags.contains('+'), flags.contains('0'));
        if sizes.ends_with('.') {
            return Err(UNSUPPORTED.into());
        }
        let (width, precision) = (size(width)?, precision.map(size).transpose()?);
        meter::reserve_bytes(width + precision.unwrap_or(0))?;
        Ok(Directive { left, plus, zero: zero && !left, width, precision })
    }

    fn show(&self, verb: char, value: &Value) -> Outcome<String> {
        // OPA holds `5.0` as a float and `5` as an integer, and here they print alike.
        let small = number::whole(value).filter(|n| *n != 0 && n.abs() < 1_000_000);
        match small.and_then(|n| i64::try_from(n).ok()) {
            Some(n) if verb == 'v' && self.precision.is_none() => self.integer(n, verb),
            _ => self.apply(verb, &Operand::of(value)?),
        }
    }

    fn apply(&self, verb: char, operand: &Operand) -> Outcome<String> {
        match (operand, verb) {
            (Operand::Text(text), 'v' | 's') => Ok(self.pad(self.cut(text))),
            (Operand::Text(text), 'q') if !self.plus => Ok(self.pad(quote(&self.cut(text))?)),
            (Operand::Text(text), 'x') if self.precision.is_none() => {
                Ok(self.pad(const_hex::encode(text)))
            }
            (Operand::Integer(n), 'v' | 'd' | 'x' | 'X' | 'o' | 'b') => self.integer(*n, verb),
            (Operand::Big(text), 'v' | 'd')
                if self.width == 0 && self.precision.is_none() && !self.plus =>
            {
                Ok(text.clone())
            }
            (Operand::Float(x), 'f') => {
                let digits = format!("{:.*}", self.precision.unwrap_or(6), x.abs());
                Ok(self.signed(*x < 0.0, self.plus, &digits, self.zero))
            }
            (Operand::Float(x), 'v' | 'g') if self.precision.is_none() => {
                Ok(self.signed(*x < 0.0, self.plus && verb == 'g', &shortest(x.abs()), self.zero))
            }
            // Go reports a verb that does not fit its operand in the text itself.
            (Operand::Text(_), 'd' | 'f' | 't')
            | (Operand::Integer(_), 's' | 'f' | 't')
            | (Operand::Float(_), 's' | 'd' | 't')
                if !self.plus =>
            {
                Ok(format!("%!{verb}({})", self.typed(operand)?))
            }
            _ => Err(UNSUPPORTED.into()),
        }
    }

    fn typed(&self, operand: &Operand) -> Outcome<String> {
        let name = match operand {
            Operand::Integer(_) => "int",
            Operand::Big(_) => return Err(UNSUPPORTED.into()),
            Operand::Float(_) => "float64",
            Operand::Text(_) => "string",
        };
        Ok(format!("{name}={}", self.apply('v', operand)?))
    }

    fn integer(&self, n: i64, verb: char) -> Outcome<String> {
        if n == 0 && self.precision == Some(0) {
            return Ok(" ".repeat(self.width));
        }
        let (size, least) = (n.unsigned_abs(), self.precision.unwrap_or(0));
        let digits = match verb {
            'x' => format!("{size:0least$x}"),
            'X' => format!("{size:0least$X}"),
            'o' => format!("{size:0least$o}"),
            'b' => format!("{size:0least$b}"),
            _ => format!("{size:0least$}"),
        };
        Ok(self.signed(
            n < 0,
            self.plus && verb != 'v',
            &digits,
            self.zero && self.precision.is_none(),
        ))
    }

    fn signed(&self, negative: bool, plus: bool, digits: &str, zeros: bool) -> String {
        let sign = if negative {
            "-"
        } else if plus {
            "+"
        } else {
            ""
        };
        let room = self.width.saturating_sub(sign.len() + digits.len());
        match (zeros, self.left) {
            (true, _) => format!("{sign}{}{digits}", "0".repeat(room)),
            (false, true) => format!("{sign}{digits}{}", " ".repeat(room)),
            (false, false) => format!("{}{sign}{digits}", " ".repeat(room)),
        }
    }

    fn cut(&self, text: &str) -> String {
        text.chars().take(self.precision.unwrap_or(usize::MAX)).collect()
    }

    fn pad(&self, text: String) -> String {
        let room = self.width.saturating_sub(text.chars().count());
        let fill = if self.zero { "0" } else { " " }.repeat(room);
        if self.left { text + &fill } else { fill + &text }
    }
}

/// Go's `%v` for a positive float that is not whole.
fn shortest(x: f64) -> String {
    if (1e-4..1e6).contains(&x) {
        return x.to_string();
    }
    let text = format!("{x:e}");
    let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
}

/// A value as OPA prints it.
fn rego_text(value: &Value) -> Outcome<String> {
    let all = |show: fn(&Value, &Value) -> Outcome<String>| {
        let shown = value::entries(value)?.into_iter().map(|(key, item)| show(&key, item));
        shown.collect::<Outcome<Vec<_>>>().map(|items| items.join(", "))
    };
    let text = match value {
        Value::Null | Value::Undefined => "null".to_owned(),
        Value::Bool(truth) => truth.to_string(),
        Value::Number(_) => number::spell(value)?,
        Value::String(text) => quote(text)?,
        Value::Array(_) => format!("[{}]", all(|_, item| rego_text(item))?),
        Value::Set(items) if items.is_empty() => "set()".to_owned(),
        Value::Set(_) => format!("{{{}}}", all(|_, item| rego_text(item))?),
        Value::Object(_) => {
            format!("{{{}}}", all(|k, v| Ok(format!("{}: {}", rego_text(k)?, rego_text(v)?)))?)
        }
    };
    meter::reserve_bytes(text.len() + 16).map(|()| text)
}

/// A Go string literal.
fn quote(text: &str) -> Outcome<String> {
    meter::spend(text.len())?;
    let mut out = String::from('"');
    for c in text.chars() {
        let code = u32::from(c);
        match "\u{7}\u{8}\u{c}\n\r\t\u{b}\"\\"
            .chars()
            .zip("abfnrtv\"\\".chars())
            .find(|(raw, _)| *raw == c)
        {
            Some((_, letter)) => out.extend(['\\', letter]),
            None if c.is_ascii_control() => out.push_str(&format!("\\x{code:02x}")),
            None if c.is_ascii() || pattern::is_printable(c) => out.push(c),
            None if code <= 0xffff => out.push_str(&format!("\\u{code:04x}")),
            None => out.push_str(&format!("\\U{code:08x}")),
        }
    }
    Ok(out + "\"")
}

/// Fills in `{{.name}}` and `{{.outer.inner}}` with strings, booleans and integers.
fn render_template(args: Args<'_>) -> Outcome<Value> {
    let unsupported =
        "only `{{.name}}` of a string, boolean or integer is supported; use `sprintf`";
    let (mut rest, mut out) = (args.text(0)?, String::new());
    if args.object(1)?.keys().any(|key| value::kind(key) != STRING) {
        return Err("a key is not a string".into());
    }
    while let Some((before, after)) = rest.split_once("{{") {
        let (action, after) = after.split_once("}}").ok_or(unsupported)?;
        let mut current = args.get(1);
        for name in action.trim_matches(' ').strip_prefix('.').ok_or(unsupported)?.split('.') {
            let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            current =
                super::fields(current)?.get(&name.into()).filter(|_| is_name).ok_or(unsupported)?;
        }
        let text = match current {
            Value::String(text) => text.to_string(),
            Value::Bool(_) => rego_text(current)?,
            _ if number::whole(current).is_some() => rego_text(current)?,
            _ => return Err(unsupported.into()),
        };
        meter::reserve_bytes(text.len())?;
        out.extend([before, &text]);
        rest = after;
    }
    Ok((out + rest).into())
}
