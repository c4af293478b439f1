//! Sentences, their clauses, and how far each negation reaches.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

use crate::english::Class;
use crate::markup::Block;
use crate::word::{self, Word};

const ABBREVIATIONS: [&str; 14] = [
    "approx", "co", "corp", "dr", "excl", "inc", "incl", "ltd", "max", "min", "mr", "mrs", "st",
    "vs",
];
/// A negation reaches over at most so many words that are not grammar or talk.
const REACH_WORDS_MAX: usize = 7;

pub struct Sentence {
    pub words: Vec<Word>,
    /// For each word, the number of negations that reach it.
    pub negations: Vec<u8>,
    pub clauses: Vec<Range<usize>>,
    pub is_question: bool,
}

/// At each full stop, question mark and exclamation mark that does not end an abbreviation.
pub fn split(text: &str) -> impl Iterator<Item = &str> {
    let mut start = 0;
    text.split_sentence_bound_indices().filter_map(move |(at, part)| {
        let end = at + part.len();
        let last = part.trim_end().rsplit(' ').next().and_then(|last| last.strip_suffix('.'));
        let is_short = |last: &str| {
            let is_initial = |part: &str| {
                part.len() == 1 && part != "I" && part.bytes().all(|b| b.is_ascii_alphabetic())
            };
            ABBREVIATIONS.contains(&&*last.to_ascii_lowercase()) || last.split('.').all(is_initial)
        };
        let goes_on = (last.is_some_and(is_short) || !has_stop(part)) && end < text.len();
        (!goes_on).then(|| text.get(std::mem::replace(&mut start, end)..end)).flatten()
    })
}

pub fn has_stop(sentence: &str) -> bool {
    let closed = sentence.trim_end().trim_end_matches(['"', '\'', '”', '’', ')', ']']);
    closed.ends_with(['.', '!', '?', '。', '！', '？', '।', '؟'])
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
            .zip(marks.iter().map(|count| count % 2 == 1))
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
fn negations(clause: &[Word]) -> Vec<u8> {
    let (mut counts, mut open, mut distance, mut quotes) = (Vec::new(), 0_u8, 0, false);
    for word in clause {
        // Only what is said or thought can be a statement within a denied one.
        let is_new_subject =
            matches!(&*word.text, "you" | "we" | "they" | "it") && distance > 0 && !quotes;
        quotes |= word.is(Class::SPEECH | Class::REPORT | Class::DENIAL)
            || matches!(&*word.text, "that" | "if");
        open = if is_new_subject || distance > REACH_WORDS_MAX { 0 } else { open };
        counts.push(open);
        if word.is(Class::BLOCKER | Class::NEEDED) {
            open = 0;
        } else if word.is(Class::NEGATIVE) {
            (open, distance) = (open.saturating_add(1), 0);
        } else if word.has_content() && !word.is(Class::TALK | Class::SPEECH) {
            distance += 1;
        }
    }
    let verb = clause.iter().rposition(|word| word.is(Class::AUXILIARY)).unwrap_or_default();
    let (subject, verdict) = clause.split_at(verb);
    let is_plain = |word: &Word| {
        !word.is(Class::BLOCKER)
            && (!word.has_content()
                || word.is(Class::TALK | Class::SPEECH | Class::YES | Class::NEGATIVE))
    };
    let is_outright = verdict.iter().take(4).any(|word| word.is(Class::DENIAL));
    let is_sole_verb = !subject.iter().any(|word| word.is(Class::AUXILIARY));
    let is_negative = verdict.iter().filter(|word| word.is(Class::NEGATIVE)).count() % 2 == 1;
    if is_negative && (is_outright || (is_sole_verb && verdict.iter().all(is_plain))) {
        counts.iter_mut().take(verb).for_each(|count| *count = count.saturating_add(1));
    }
    counts
}
