//! Go's time layouts, in which `2006-01-02 15:04:05` shows how each field is written.

use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;
use jiff::{Timestamp, ZonedDateTime};

use crate::error::Outcome;
use crate::meter;

const NAMED: [(&str, &str); 10] = [
    ("ANSIC", "Mon Jan _2 15:04:05 2006"),
    ("UnixDate", "Mon Jan _2 15:04:05 MST 2006"),
    ("RubyDate", "Mon Jan 02 15:04:05 -0700 2006"),
    ("RFC822", "02 Jan 06 15:04 MST"),
    ("RFC822Z", "02 Jan 06 15:04 -0700"),
    ("RFC850", "Monday, 02-Jan-06 15:04:05 MST"),
    ("RFC1123", "Mon, 02 Jan 2006 15:04:05 MST"),
    ("RFC1123Z", "Mon, 02 Jan 2006 15:04:05 -0700"),
    ("RFC3339", "2006-01-02T15:04:05Z07:00"),
    ("RFC3339Nano", "2006-01-02T15:04:05.999999999Z07:00"),
];

/// Each field and its `strftime` form, longer spellings first. An empty form is not supported.
const FIELDS: [(&str, &str); 33] = [
    ("January", "%B"),
    ("Jan", "%b"),
    ("Monday", "%A"),
    ("Mon", "%a"),
    ("MST", "%Z"),
    ("2006", "%Y"),
    ("_2006", ""),
    ("__2", ""),
    ("_2", "%e"),
    ("002", ""),
    ("01", "%m"),
    ("02", "%d"),
    ("03", "%I"),
    ("04", "%M"),
    ("05", "%S"),
    ("06", "%y"),
    ("15", "%H"),
    ("1", "%-m"),
    ("2", "%-d"),
    ("3", "%-I"),
    ("4", "%-M"),
    ("5", "%-S"),
    ("PM", "%p"),
    ("pm", "%P"),
    ("-070000", ""),
    ("-07:00:00", ""),
    ("-0700", "%z"),
    ("-07:00", "%:z"),
    ("-07", ""),
    ("Z070000", ""),
    ("Z07:00:00", ""),
    ("Z0700", "Z%z"),
    ("Z07:00", "Z%:z"),
];
const UNSUPPORTED: &str = "the layout has a field that is not supported";
const MISMATCH: &str = "the text does not fit the layout";

enum Part {
    Literal(char),
    Field(&'static str),
    /// A fraction of a second: its number of digits, and whether trailing zeros are dropped.
    Fraction(usize, bool),
}

pub(super) fn format(layout: &str, time: &ZonedDateTime) -> Outcome<String> {
    if time.offset().seconds() % 60 != 0 {
        return Err("the zone's offset is not a whole number of minutes".into());
    }
    let write = |part: &Part| match *part {
        Part::Literal(c) => c.to_string(),
        Part::Field("Z%z" | "Z%:z") if time.offset().is_zero() => "Z".to_owned(),
        Part::Field(form) => time.strftime(form.trim_start_matches('Z')).to_string(),
        Part::Fraction(digits, trim) => {
            let text = format!(".{:.digits$}", format!("{:09}", time.subsec_nanosecond()));
            if trim { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }
        }
    };
    Ok(parts(layout)?.iter().map(write).collect())
}

/// Reads a time that is written exactly as the layout would write it.
pub(super) fn parse(layout: &str, text: &str) -> Outcome<Timestamp> {
    read(&parts(layout)?, text).ok_or_else(|| MISMATCH.into())
}

fn parts(layout: &str) -> Outcome<Vec<Part>> {
    let mut rest =
        NAMED.iter().find(|(name, _)| *name == layout).map_or(layout, |(_, layout)| layout);
    meter::reserve_values(4 * rest.len())?;
    let mut parts = Vec::new();
    while let Some(c) = rest.chars().next() {
        let after = rest.get(c.len_utf8()..).unwrap_or_default();
        let digits =
            after.get(..after.bytes().take_while(u8::is_ascii_digit).count()).unwrap_or_default();
        let repeats = |digit| !digits.is_empty() && digits.bytes().all(|own| own == digit);
        // `Janet` and `Month` are words, not fields.
        let is_word = |name: &str, after: &str| {
            ["Jan", "Mon"].contains(&name) && after.starts_with(|c: char| c.is_ascii_lowercase())
        };
        let field = FIELDS.iter().find_map(|(name, form)| {
            Some((*form, rest.strip_prefix(name).filter(|after| !is_word(name, after))?))
        });
        let (part, after) = match field {
            _ if ".,".contains(c) && (repeats(b'0') || repeats(b'9')) => {
                let fraction = (c == '.' && digits.len() <= 9)
                    .then_some(Part::Fraction(digits.len(), repeats(b'9')));
                (fraction.ok_or(UNSUPPORTED)?, after.strip_prefix(digits).unwrap_or_default())
            }
            Some(("", _)) => return Err(UNSUPPORTED.into()),
            Some((form, after)) => (Part::Field(form), after),
            None if rest.starts_with("Z07") => return Err(UNSUPPORTED.into()),
            None => (Part::Literal(c), after),
        };
        parts.push(part);
        rest = after;
    }
    Ok(parts)
}

fn read(parts: &[Part], mut rest: &str) -> Option<Timestamp> {
    let mut fields = Fields { month: 1, day: 1, ..Fields::default() };
    for (position, part) in parts.iter().enumerate() {
        match *part {
            Part::Literal(c) => rest = rest.strip_prefix(c)?,
            Part::Fraction(digits, optional) => {
                let found = fields.fraction(&mut rest)?;
                (optional || found == digits).then_some(())?;
            }
            Part::Field(form) => {
                fields.read(form, &mut rest)?;
                // Go takes a fraction after the seconds even if the layout shows none.
                let mut later = parts
                    .iter()
                    .skip(position + 1)
                    .filter(|part| !matches!(part, Part::Literal(_)));
                if form.ends_with('S') && !matches!(later.next(), Some(Part::Fraction(..))) {
                    fields.fraction(&mut rest)?;
                }
            }
        }
    }
    rest.is_empty().then_some(())?;
    fields.timestamp()
}

#[derive(Default)]
struct Fields {
    year: i16,
    month: i8,
    day: i8,
    hour: i8,
    minute: i8,
    second: i8,
    nanosecond: i32,
    afternoon: Option<bool>,
    offset: i32,
    seen: Vec<&'static str>,
}

impl Fields {
    fn read(&mut self, form: &'static str, rest: &mut &str) -> Option<()> {
        let slot = match form.chars().last()? {
            'Y' | 'y' => "year",
            'm' | 'b' | 'B' => "month",
            'd' | 'e' => "day",
            'H' | 'I' => "hour",
            'z' | 'Z' => "zone",
            'p' | 'P' => "half",
            'M' => "minute",
            'S' => "second",
            _ => "weekday",
        };
        (!self.seen.contains(&slot)).then(|| self.seen.push(slot))?;
        let least = if form.contains('-') || form == "%e" || form == "%H" { 1 } else { 2 };
        match form {
            "%Y" => self.year = digits(rest, 4, 4)?,
            "%y" => {
                self.year = digits(rest, 2, 2)
                    .map(|year: i16| year + if year < 69 { 2000 } else { 1900 })?
            }
            "%m" | "%-m" => self.month = digits(rest, least, 2)?,
            "%d" | "%-d" | "%e" => {
                *rest = rest.strip_prefix(' ').filter(|_| form == "%e").unwrap_or(rest);
                self.day = digits(rest, least, 2)?;
            }
            "%H" => self.hour = digits(rest, least, 2)?,
            "%I" | "%-I" => self.hour = digits(rest, least, 2).filter(|hour| *hour <= 12)?,
            "%M" | "%-M" => self.minute = digits(rest, least, 2)?,
            "%S" | "%-S" => self.second = digits(rest, least, 2)?,
            "%p" => self.afternoon = Some(word(rest, &["AM", "PM"])? == 1),
            "%P" => self.afternoon = Some(word(rest, &["am", "pm"])? == 1),
            "%b" | "%B" | "%a" | "%A" => self.name(form, rest)?,
            // Go reads other abbreviations by the zone of the machine.
            "%Z" => word(rest, &["UTC", "GMT"])
                .filter(|_| !rest.starts_with(|c: char| c != ' '))
                .map(drop)?,
            _ if form.starts_with('Z') && word(rest, &["Z"]).is_some() => {}
            _ => {
                let sign = if word(rest, &["+", "-"])? == 0 { 1 } else { -1 };
                let hours: i32 = digits(rest, 2, 2).filter(|hours| *hours < 24)?;
                word(rest, &[if form.contains(':') { ":" } else { "" }])?;
                self.offset = sign
                    * 60
                    * (60 * hours + digits(rest, 2, 2).filter(|minutes: &i32| *minutes < 60)?);
            }
        }
        Some(())
    }

    /// The name of a month or a day. Go does not check the day against the date.
    fn name(&mut self, form: &str, rest: &mut &str) -> Option<()> {
        let (parsed, length) = BrokenDownTime::parse_prefix(form, *rest).ok()?;
        let (name, after) = rest.split_at_checked(length)?;
        parsed.to_string(form).ok().filter(|usual| usual.eq_ignore_ascii_case(name))?;
        self.month = parsed.month().unwrap_or(self.month);
        *rest = after;
        Some(())
    }

    /// Reads a fraction if there is one, and gives its number of digits.
    fn fraction(&mut self, rest: &mut &str) -> Option<usize> {
        let Some(start) =
            rest.strip_prefix(['.', ',']).filter(|s| s.starts_with(|c: char| c.is_ascii_digit()))
        else {
            return Some(0);
        };
        *rest = start.trim_start_matches(|c: char| c.is_ascii_digit());
        let found = start.strip_suffix(*rest)?;
        self.nanosecond = format!("{found:0<9.9}").parse().ok()?;
        Some(found.len())
    }

    fn timestamp(&self) -> Option<Timestamp> {
        let hour = match (self.afternoon, self.hour) {
            (Some(true), hour @ ..12) => hour + 12,
            (Some(false), 12) => 0,
            (_, hour) => hour,
        };
        let time = DateTime::new(
            self.year,
            self.month,
            self.day,
            hour,
            self.minute,
            self.second,
            self.nanosecond,
        );
        Offset::from_seconds(self.offset).ok()?.to_timestamp(time.ok()?).ok()
    }
}

fn digits<T: std::str::FromStr>(rest: &mut &str, least: usize, most: usize) -> Option<T> {
    let count = rest.bytes().take(most).take_while(u8::is_ascii_digit).count();
    let (found, after) = rest.split_at_checked(count).filter(|_| count >= least)?;
    *rest = after;
    found.parse().ok()
}

/// Reads one of the words, and gives its position among them.
fn word(rest: &mut &str, words: &[&str]) -> Option<usize> {
    let (position, after) =
        words.iter().enumerate().find_map(|(n, word)| Some((n, rest.strip_prefix(word)?)))?;
    *rest = after;
    Some(position)
}
