//! The map's phrases, and each place where a sentence has one.

use std::collections::HashMap;
use std::ops::Range;

use crate::english::Class;
use crate::router::Router;
use crate::sentence::{self, Sentence};
use crate::word::Word;
use crate::{Map, RouteId};

const GAP_WORDS_MAX: usize = 1;

/// By the stems of the first two words that count. The second is empty if there is just one.
type Index = HashMap<String, HashMap<String, Vec<Phrase>>>;

/// An index for each `Fit`.
#[derive(Default)]
pub struct Phrases([Index; 3]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Meaning {
    Boundary(RouteId, usize),
    Tier(usize),
    Deed(usize),
}

pub struct Occurrence {
    pub meaning: Meaning,
    pub words: Range<usize>,
    /// Whether the sentence says what the phrase says, and not its opposite.
    pub agrees: bool,
    /// Its words are in the phrase's order, with no other content between them.
    pub is_exact: bool,
}

/// Which of a phrase's words must be there.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fit {
    Content,
    /// For one with too little content, such as "in full".
    WithPrepositions,
    /// For one that the route's own answer would otherwise match, such as "is a school" beside
    /// "works with schools".
    Verbatim,
}

struct Phrase {
    meaning: Meaning,
    stems: Vec<String>,
    /// So many other words may stand between two of its own.
    gap: usize,
    is_turned: bool,
    /// As in "never fails".
    is_negative: bool,
}

impl Phrases {
    pub fn new(map: &Map, router: &Router) -> Self {
        let mut phrases = Self::default();
        let mut add = |meaning, texts: &[String], claim: Option<&String>, answer: &[Sentence]| {
            let mut claim = claim.map(|claim| Sentence::new(claim));
            // A claim may be put of "it" or "we" as well as of the product.
            let first = claim.as_mut().and_then(|claim| claim.words.first_mut());
            if let Some(name) = first.filter(|first| router.is_common(&first.stem)) {
                name.class = Class::SUBJECT;
            }
            for phrase in texts.iter().map(|text| Sentence::new(text)).chain(claim) {
                phrases.add(meaning, &phrase, Fit::of(&phrase, answer));
            }
        };
        for (id, route) in map.routes.iter().enumerate() {
            let answer = Vec::from_iter(sentence::read(&route.answer));
            for (at, boundary) in route.boundaries.iter().enumerate() {
                add(Meaning::Boundary(id, at), &boundary.phrases, Some(&boundary.claim), &answer);
            }
        }
        for (rank, tier) in map.tiers.iter().enumerate() {
            add(Meaning::Tier(rank), &tier.phrases, None, &[]);
        }
        for (at, deed) in map.deeds.iter().enumerate() {
            add(Meaning::Deed(at), &deed.phrases, Some(&deed.sentence), &[]);
        }
        phrases
    }

    pub fn find(&self, sentence: &Sentence) -> Vec<Occurrence> {
        let indexes = self.0.iter().zip([Fit::Content, Fit::WithPrepositions, Fit::Verbatim]);
        indexes
            .filter(|(index, _)| !index.is_empty())
            .flat_map(|(index, fit)| search(index, fit, sentence))
            .collect()
    }

    fn add(&mut self, meaning: Meaning, phrase: &Sentence, fit: Fit) {
        let words = Vec::from_iter(
            phrase.marked(0..phrase.words.len()).filter(|(word, _)| fit.counts(word)),
        );
        let stems = Vec::from_iter(words.iter().map(|(word, _)| stem(word).to_owned()));
        let is_negative =
            [words.first(), words.last()].into_iter().flatten().any(|(_, is_denied)| *is_denied);
        let gap = if fit == Fit::Content { GAP_WORDS_MAX } else { 0 };
        // "Free shipping" is also said as "shipping is free".
        let turned = (fit == Fit::Content && stems.len() == 2).then(|| Phrase {
            meaning,
            stems: stems.iter().rev().cloned().collect(),
            gap: 0,
            is_turned: true,
            is_negative,
        });
        let Some(index) = self.0.get_mut(fit as usize) else { return };
        for phrase in [Phrase { meaning, stems, gap, is_turned: false, is_negative }]
            .into_iter()
            .chain(turned)
        {
            let [first, second] =
                [0, 1].map(|at| phrase.stems.get(at).cloned().unwrap_or_default());
            index.entry(first).or_default().entry(second).or_default().push(phrase);
        }
    }
}

impl Fit {
    fn of(phrase: &Sentence, answer: &[Sentence]) -> Self {
        let usual =
            if phrase.content().count() > 1 { Self::Content } else { Self::WithPrepositions };
        let mut alone = Phrases::default();
        alone.add(Meaning::Tier(0), phrase, usual);
        let fits_answer =
            answer.iter().flat_map(|sentence| alone.find(sentence)).any(|found| found.agrees);
        if fits_answer { Self::Verbatim } else { usual }
    }

    fn counts(self, word: &Word) -> bool {
        let is_article = || matches!(&*word.text, "a" | "an" | "the" | "been" | "your" | "our");
        match self {
            Self::Content => word.has_content(),
            Self::WithPrepositions => {
                !word.is(Class::NEGATOR | Class::AUXILIARY | Class::SUBJECT) && !is_article()
            }
            Self::Verbatim => !word.is(Class::NEGATOR | Class::SUBJECT),
        }
    }
}

fn stem(word: &Word) -> &str {
    if matches!(&*word.text, "are" | "am") { "is" } else { &word.stem }
}

fn search(index: &Index, fit: Fit, sentence: &Sentence) -> Vec<Occurrence> {
    let words =
        Vec::from_iter(sentence.words.iter().enumerate().filter(|(_, word)| fit.counts(word)));
    let mut found = Vec::new();
    for (nth, (start, word)) in words.iter().enumerate() {
        let (Some(by_second), Some(rest)) = (index.get(stem(word)), words.get(nth + 1..)) else {
            continue;
        };
        let seconds = rest.iter().take(GAP_WORDS_MAX + 1).map(|(_, word)| stem(word));
        for phrase in seconds.chain([""]).filter_map(|second| by_second.get(second)).flatten() {
            let mut left = rest.iter();
            let last = phrase.stems.iter().skip(1).try_fold(*start, |_, wanted| {
                left.by_ref()
                    .take(phrase.gap + 1)
                    .find(|(_, word)| stem(word) == wanted)
                    .map(|(at, _)| *at)
            });
            let Some(last) = last else { continue };
            // A phrase may have a word in it that ends a negation.
            let [first, end] =
                [*start, last].map(|at| sentence.negations.get(at).copied().unwrap_or_default());
            let is_denied = first.count.max(end.count) % 2 == 1;
            found.push(Occurrence {
                meaning: phrase.meaning,
                words: *start..last + 1,
                agrees: is_denied == phrase.is_negative || first.is_far,
                is_exact: !phrase.is_turned && rest.len() - left.len() < phrase.stems.len(),
            });
        }
    }
    found
}

impl Occurrence {
    pub fn deed(&self) -> Option<usize> {
        if let (Meaning::Deed(deed), true) = (self.meaning, self.agrees) {
            Some(deed)
        } else {
            None
        }
    }
}
