//! The map's phrases, and each place where a sentence has one.

use std::collections::HashMap;
use std::ops::Range;

use crate::english::Class;
use crate::router::Router;
use crate::sentence::{self, Sentence};
use crate::word::Word;
use crate::{Map, RouteId};

/// So many other words may stand between two of a phrase's.
const GAP_WORDS_MAX: usize = 1;

/// By the stems of the first two words that count. The second is empty if there is just one.
type Index = HashMap<String, HashMap<String, Vec<Phrase>>>;

#[derive(Default)]
pub struct Phrases {
    /// Those that are matched on their content words.
    loose: Index,
    /// Those with too few, such as "in full", which are matched word for word.
    tight: Index,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    Boundary(RouteId, usize),
    Tier(usize),
    Deed(usize),
}

struct Phrase {
    meaning: Meaning,
    stems: Vec<String>,
    /// As in "never fails".
    is_negative: bool,
}

pub struct Occurrence {
    pub meaning: Meaning,
    pub words: Range<usize>,
    /// Whether the sentence says what the phrase says, and not its opposite.
    pub agrees: bool,
}

impl Phrases {
    pub fn new(map: &Map, router: &Router) -> Self {
        let mut phrases = Self::default();
        let mut add = |meaning, texts: &[String], claim: Option<&String>| {
            texts.iter().for_each(|text| phrases.add(meaning, &Sentence::new(text)));
            // A claim may be put of "it" or "we" as well as of the product.
            if let Some(mut claim) = claim.map(|claim| Sentence::new(claim)) {
                claim
                    .words
                    .first_mut()
                    .filter(|first| router.is_common(&first.stem))
                    .into_iter()
                    .for_each(|name| name.class = Class::SUBJECT);
                phrases.add(meaning, &claim);
            }
        };
        for (route, boundaries) in map.routes.iter().map(|route| &route.boundaries).enumerate() {
            for (at, boundary) in boundaries.iter().enumerate() {
                add(Meaning::Boundary(route, at), &boundary.phrases, Some(&boundary.claim));
            }
        }
        for (rank, tier) in map.tiers.iter().enumerate() {
            add(Meaning::Tier(rank), &tier.phrases, None);
        }
        for (at, deed) in map.deeds.iter().enumerate() {
            add(Meaning::Deed(at), &deed.phrases, Some(&deed.sentence));
        }
        phrases
    }

    pub fn find(&self, sentence: &Sentence) -> Vec<Occurrence> {
        let mut found = search(&self.loose, sentence, Word::has_content, GAP_WORDS_MAX);
        found.extend(search(&self.tight, sentence, counts_when_tight, 0));
        found
    }

    pub fn deeds_in(&self, text: &str) -> Vec<usize> {
        sentence::read(text)
            .flat_map(|sentence| self.find(&sentence))
            .filter_map(|found| found.deed())
            .collect()
    }

    fn add(&mut self, meaning: Meaning, phrase: &Sentence) {
        let (index, counts): (_, fn(&Word) -> bool) = match phrase.content().count() {
            0 | 1 => (&mut self.tight, counts_when_tight),
            _ => (&mut self.loose, Word::has_content),
        };
        let words =
            Vec::from_iter(phrase.marked(0..phrase.words.len()).filter(|(word, _)| counts(word)));
        let stems = Vec::from_iter(words.iter().map(|(word, _)| word.stem.clone()));
        let is_negative =
            [words.first(), words.last()].into_iter().flatten().any(|(_, is_denied)| *is_denied);
        let [first, second] = [0, 1].map(|at| stems.get(at).cloned().unwrap_or_default());
        index.entry(first).or_default().entry(second).or_default().push(Phrase {
            meaning,
            stems,
            is_negative,
        });
    }
}

fn counts_when_tight(word: &Word) -> bool {
    !word.is(Class::NEGATOR | Class::AUXILIARY | Class::SUBJECT)
        && !matches!(&*word.text, "a" | "an" | "the" | "been" | "your" | "our")
}

fn search(
    index: &Index,
    sentence: &Sentence,
    counts: fn(&Word) -> bool,
    gap: usize,
) -> Vec<Occurrence> {
    let words = Vec::from_iter(sentence.words.iter().enumerate().filter(|(_, word)| counts(word)));
    let mut found = Vec::new();
    for (nth, (start, word)) in words.iter().enumerate() {
        let (Some(by_second), Some(rest)) = (index.get(&word.stem), words.get(nth + 1..)) else {
            continue;
        };
        let seconds = rest.iter().take(gap + 1).map(|(_, word)| word.stem.as_str());
        for Phrase { meaning, stems, is_negative } in
            seconds.chain([""]).filter_map(|second| by_second.get(second)).flatten()
        {
            let mut rest = rest.iter();
            let last = stems.iter().skip(1).try_fold(*start, |_, stem| {
                rest.by_ref().take(gap + 1).find(|(_, word)| word.stem == *stem).map(|(at, _)| *at)
            });
            found.extend(last.map(|last| {
                // A phrase may have a word in it that ends a negation.
                let count =
                    [*start, last].iter().filter_map(|at| sentence.negations.get(*at)).max();
                let is_denied = count.is_some_and(|count| count % 2 == 1);
                Occurrence {
                    meaning: *meaning,
                    words: *start..last + 1,
                    agrees: is_denied == *is_negative,
                }
            }));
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
