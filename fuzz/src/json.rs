//! A second reader of JSON, from RFC 8259. It shares no code with the airlock, and rounds no number.

use std::collections::BTreeMap;

use serde_json::Value;

/// Past anything that the airlock takes, and short of the stack's end.
const LEVELS_MAX: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Json {
    Word(&'static str),
    /// `digits × 10^exponent`, with no zero at either end of `digits`.
    Number {
        is_negative: bool,
        digits: String,
        exponent: i64,
    },
    Text(String),
    List(Vec<Json>),
    Object(BTreeMap<String, Json>),
}

impl Json {
    /// `None` unless it is one value with no key twice in an object.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(std::str::from_utf8(bytes).ok()?);
        reader.value(LEVELS_MAX).filter(|_| reader.0.is_empty())
    }

    pub fn of(value: &Value) -> Self {
        Self::read(value.to_string().as_bytes()).unwrap()
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        if let Self::Object(fields) = self { fields.get(key) } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn levels(&self) -> usize {
        let is_nest = matches!(self, Self::List(_) | Self::Object(_));
        usize::from(is_nest) + self.parts().map(Self::levels).max().unwrap_or(0)
    }

    pub fn any(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        test(self) || self.parts().any(|part| part.any(test))
    }

    /// The same value with its keys backwards, each character escaped, and spaces.
    pub fn respelt(&self) -> String {
        let escaped = |text: &str| {
            let units = text.encode_utf16().map(|unit| format!("\\u{unit:04X}"));
            format!("\"{}\"", String::from_iter(units))
        };
        match self {
            Self::Word(word) => (*word).into(),
            Self::Number { digits, .. } if digits.is_empty() => "-0.0".into(),
            Self::Number { is_negative, digits, exponent } => {
                let sign = if *is_negative { "-" } else { "" };
                format!("{sign}0.{digits}0E{}", exponent + digits.len() as i64)
            }
            Self::Text(text) => escaped(text),
            Self::List(items) => {
                format!("[ {} ]", Vec::from_iter(items.iter().map(Self::respelt)).join("\t,"))
            }
            Self::Object(fields) => {
                let fields = fields.iter().rev();
                let fields = fields.map(|(key, value)| escaped(key) + " : " + &value.respelt());
                format!("{{ {} }}", Vec::from_iter(fields).join(",\r\n"))
            }
        }
    }

    fn parts(&self) -> Box<dyn Iterator<Item = &Self> + '_> {
        match self {
            Self::List(items) => Box::new(items.iter()),
            Self::Object(fields) => Box::new(fields.values()),
            _ => Box::new(std::iter::empty()),
        }
    }
}

struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    fn value(&mut self, levels: usize) -> Option<Json> {
        self.spaces();
        let value = if self.takes("[") {
            let mut items = Vec::new();
            self.each("]", |reader| {
                items.push(reader.value(levels.checked_sub(1)?)?);
                Some(())
            })?;
            Json::List(items)
        } else if self.takes("{") {
            let mut fields = BTreeMap::new();
            self.each("}", |reader| {
                let Json::Text(key) = reader.value(levels.checked_sub(1)?)? else { return None };
                let value = reader.takes(":").then(|| reader.value(levels - 1))??;
                fields.insert(key, value).is_none().then_some(())
            })?;
            Json::Object(fields)
        } else if self.takes("\"") {
            Json::Text(self.text()?)
        } else if let Some(word) = ["true", "false", "null"].into_iter().find(|w| self.takes(w)) {
            Json::Word(word)
        } else {
            self.number()?
        };
        self.spaces();
        Some(value)
    }

    fn each(&mut self, end: &str, mut one: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.spaces();
        if self.takes(end) {
            return Some(());
        }
        loop {
            one(self)?;
            if !self.takes(",") {
                return self.takes(end).then_some(());
            }
        }
    }

    fn text(&mut self) -> Option<String> {
        let mut units = Vec::new();
        loop {
            units.extend(self.run(|c| c >= ' ' && c != '"' && c != '\\').encode_utf16());
            if self.takes("\"") {
                return String::from_utf16(&units).ok();
            }
            let (escape, rest) = self.0.strip_prefix('\\')?.split_at_checked(1)?;
            let (hex, rest) = rest.split_at_checked(if escape == "u" { 4 } else { 0 })?;
            units.push(match "\"\\/bfnrt".find(escape) {
                Some(at) => b"\"\\/\x08\x0c\n\r\t"[at].into(),
                None => u16::from_str_radix(hex, 16).ok().filter(|_| !hex.starts_with('+'))?,
            });
            self.0 = rest;
        }
    }

    fn number(&mut self) -> Option<Json> {
        let is_negative = self.takes("-");
        let whole = self.digits().filter(|whole| *whole == "0" || !whole.starts_with('0'))?;
        let fraction = if self.takes(".") { self.digits()? } else { "" };
        let mut exponent = 0;
        if self.takes("e") || self.takes("E") {
            let sign = if !self.takes("+") && self.takes("-") { -1 } else { 1 };
            exponent = sign * i64::from(self.digits()?.parse().unwrap_or(u32::MAX));
        }
        let all = format!("{whole}{fraction}");
        exponent += (all.len() - all.trim_end_matches('0').len()) as i64 - fraction.len() as i64;
        Some(match all.trim_matches('0') {
            "" => Json::Number { is_negative: false, digits: String::new(), exponent: 0 },
            digits => Json::Number { is_negative, digits: digits.into(), exponent },
        })
    }

    fn digits(&mut self) -> Option<&'a str> {
        Some(self.run(|c| c.is_ascii_digit())).filter(|digits| !digits.is_empty())
    }

    fn spaces(&mut self) {
        self.run(|c| matches!(c, ' ' | '\t' | '\r' | '\n'));
    }

    fn run(&mut self, fits: impl Fn(char) -> bool) -> &'a str {
        let (run, rest) = self.0.split_at(self.0.find(|c| !fits(c)).unwrap_or(self.0.len()));
        self.0 = rest;
        run
    }

    fn takes(&mut self, start: &str) -> bool {
        self.0.strip_prefix(start).map(|rest| self.0 = rest).is_some()
    }
}
