//! Sentences, their clauses, and how far each negation reaches.

use std::ops::Range;

use crate::english::Class;
use crate::markup::Block;
use crate::word::{self, Word};

const STOPS: [char; 8] = ['.', '!', '?', '।', '؟', '。', '！', '？'];
const CLOSERS: [char; 9] = ['"', '\'', '”', '“', '’', '»', ')', ']', '*'];
/// A negation reaches over at most so many words that are not grammar or talk.
const REACH_WORDS_MAX: usize = 7;
/// And surely over so many.
const SURE_REACH_WORDS_MAX: usize = 2;

pub struct Sentence {
    pub words: Vec<Word>,
    /// One for each word.
    pub negations: Vec<Negation>,
    pub clauses: Vec<Range<usize>>,
    pub is_question: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Negation {
    /// How many reach the word.
    pub count: u8,
    /// The nearest is so far off that it may be about something else.
    pub is_far: bool,
}

impl Negation {
    pub fn denies(self) -> bool {
        self.count % 2 == 1
    }
}

/// After each stop that a space follows, or that needs none. Each part keeps its spaces.
pub fn split(text: &str) -> impl Iterator<Item = &str> {
    let (mut start, mut is_over, mut is_apart) = (0, false, false);
    text.char_indices().chain([(text.len(), '\0')]).filter_map(move |(at, c)| {
        let is_closing = STOPS.contains(&c) || (CLOSERS.contains(&c) && !is_apart);
        let begins = at == text.len() || (is_over && is_apart && !c.is_whitespace() && !is_closing);
        is_over = STOPS.contains(&c) || (is_over && !begins && (is_closing || c.is_whitespace()));
        is_apart = c.is_whitespace() || needs_no_space(c);
        begins.then(|| text.get(std::mem::replace(&mut start, at)..at)).flatten()
    })
}

pub fn has_stop(sentence: &str) -> bool {
    sentence.trim_end().trim_end_matches(CLOSERS).ends_with(STOPS)
}

pub fn needs_no_space(stop: char) -> bool {
    matches!(stop, '。' | '！' | '？')
}

pub fn of_blocks(blocks: &[Block]) -> impl Iterator<Item = Sentence> {
    blocks.iter().flat_map(|block| read(&block.text))
}

pub fn read(text: &str) -> impl Iterator<Item = Sentence> {
    split(text).map(Sentence::new).filter(|sentence| !sentence.words.is_empty())
}

impl Sentence {
    pub fn new(text: &str) -> Self {
        let words = word::read(text);
        let mut starts = Vec::from_iter((0..words.len()).filter(|at| starts_clause(&words, *at)));
        starts.push(words.len());
        let clauses =
            Vec::from_iter(starts.iter().zip(starts.iter().skip(1)).map(|(from, to)| *from..*to));
        let negations = clauses
            .iter()
            .flat_map(|clause| negations(words.get(clause.clone()).unwrap_or_default()))
            .collect();
        let is_question = text.trim_end().trim_end_matches(['"', '”']).ends_with('?');
        Self { words, negations, clauses, is_question }
    }

    /// Each word, and whether it is denied.
    pub fn marked(&self, range: Range<usize>) -> impl Iterator<Item = (&Word, bool)> + Clone {
        let marks = self.negations.get(range.clone()).unwrap_or_default();
        self.words
            .get(range)
            .unwrap_or_default()
            .iter()
            .zip(marks.iter().map(|negation| negation.denies()))
    }

    /// The nearest few words before this one in its clause, nearest first.
    pub fn lead_up(&self, at: usize) -> impl Iterator<Item = &Word> {
        let clause = self.clauses.get(self.clauses.partition_point(|clause| clause.end <= at));
        let words = clause.and_then(|clause| self.words.get(clause.start..at));
        words.unwrap_or_default().iter().rev().take(2 * REACH_WORDS_MAX)
    }

    pub fn content(&self) -> impl Iterator<Item = (&Word, bool)> + Clone {
        self.marked(0..self.words.len()).filter(|(word, _)| word.has_content())
    }
}

fn starts_clause(words: &[Word], at: usize) -> bool {
    let Some((word, rest)) = words.get(at..).and_then(<[Word]>::split_first) else { return false };
    let is_choice = |word: &Word| matches!(&*word.text, "or" | "nor");
    let begins_anew =
        |word: &Word| word.is(Class::SUBJECT | Class::AUXILIARY | Class::JOINER | Class::NEGATOR);
    match word.gap {
        _ if at == 0 => true,
        // In "not this, that or the other", the list is one clause.
        Some(',') => {
            let ahead = [word].into_iter().chain(rest).take(6);
            let mut ahead = ahead.take_while(|word| !begins_anew(word) && word.gap != Some(';'));
            let follows_no = words.get(at - 1).is_some_and(|before| before.is(Class::NEGATOR));
            follows_no || !ahead.any(is_choice) || rest.first().is_some_and(begins_anew)
        }
        Some(_) => true,
        None if word.text == "as" => rest
            .iter()
            .take(3)
            .take_while(|word| word.text != "as")
            .any(|word| word.is(Class::AUXILIARY)),
        None if word.text == "yet" => {
            !rest.is_empty()
                && words
                    .get(at - 1)
                    .is_some_and(|before| !before.is(Class::NEGATOR | Class::AUXILIARY))
        }
        None => word.is(Class::JOINER),
    }
}

/// A negation reaches forward. A verdict such as "is false" or "is not offered" reaches back too.
fn negations(clause: &[Word]) -> Vec<Negation> {
    let (mut all, mut count, mut distance) = (Vec::new(), 0_u8, 0);
    let (mut quotes, mut is_compound, mut is_conditional) = (false, false, false);
    for word in clause {
        // Only what is said or thought can be a statement within a denied one.
        let begins_anew = match &*word.text {
            "you" | "we" | "they" if is_conditional => {
                (quotes, is_conditional) = (false, count == 0);
                true
            }
            "you" | "we" | "they" | "it" | "that" => distance > 0,
            "our" | "more" => true,
            _ => false,
        };
        if (begins_anew && !quotes) || distance > REACH_WORDS_MAX {
            count = 0;
        }
        // In "if you never ask you still get it", the negation ends with the condition.
        is_conditional |= count == 0 && matches!(&*word.text, "if" | "when");
        quotes |= word.is(Class::SPEECH | Class::REPORT | Class::DENIAL) || word.text == "if";
        all.push(Negation { count, is_far: count > 0 && distance > SURE_REACH_WORDS_MAX });
        if std::mem::take(&mut is_compound) {
            // "No-code" denies just its second half.
            count = count.saturating_sub(1);
        } else if word.is(Class::BLOCKER | Class::NEEDED) {
            count = 0;
        } else if word.text == "nor" || word.text == "or" {
            (count, distance) = (count.max((word.text == "nor").into()), 0);
        } else if word.is(Class::NEGATIVE) {
            (count, distance, is_compound) = (count.saturating_add(1), 0, word.is_hyphenated);
        } else if word.has_content() && !word.is(Class::TALK | Class::SPEECH) {
            distance += 1;
        }
    }
    let verb = clause.iter().rposition(|word| word.is(Class::AUXILIARY)).unwrap_or_default();
    if denies_subject(clause.split_at(verb)) {
        all.iter_mut()
            .take(verb)
            .for_each(|one| *one = Negation { count: one.count.saturating_add(1), is_far: false });
    }
    all
}

fn denies_subject((subject, verdict): (&[Word], &[Word])) -> bool {
    let is_plain = |word: &Word| {
        let claims_nothing = !word.has_content()
            || word.is(Class::TALK | Class::SPEECH | Class::YES | Class::NEGATIVE);
        claims_nothing && !word.is(Class::BLOCKER) && word.text != "you"
    };
    let is_outright = verdict.iter().any(|word| word.is(Class::DENIAL));
    // "Our best plan is not for sale" still says that there is one.
    let is_sole = !subject.iter().any(|word| word.is(Class::AUXILIARY) || word.text == "our");
    let mut rest = verdict.iter().skip_while(|word| is_outright && !word.is(Class::NEGATIVE));
    is_negative(verdict) && rest.all(is_plain) && (is_outright || is_sole)
}

pub fn is_negative(words: &[Word]) -> bool {
    words.iter().filter(|word| word.is(Class::NEGATIVE) && word.text != "nor").count() % 2 == 1
}
