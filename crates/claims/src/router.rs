//! Which route a question belongs to. Scores are whole numbers, so that every machine agrees.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Bound;

use crate::english::{self, Class};
use crate::source::Library;
use crate::word::{self, Word};
use crate::{Map, Route, RouteId};

/// What a word is worth to a route, by where the route has it.
const IN_ID: u32 = 18;
const IN_QUESTION: u32 = 10;
const IN_ANSWER: u32 = 9;
const IN_SOURCE: u32 = 4;
/// The tenths that each further use of it adds, or each further word on its topic, and up to what.
const FOR_REPEAT: u32 = 3;
const FOR_TOPIC: u32 = 8;
const WORTH_MAX: u32 = 28;
/// The hundredths of that which count for a question's word that is not the route's very own.
const AS_RELATED: u64 = 75;
const AS_ALSO_RELATED: u64 = 20;
const AS_TYPO: u64 = 70;
const AS_KINDRED: u64 = 40;
const AS_TALK: u64 = 50;
/// The least score that routes. It rises with each of the first few words that the map lacks.
const SCORE_MIN: u64 = 470;
const FOR_UNKNOWN: u64 = 25;
/// The hundredths of the best score that the runner-up may have.
const RUNNER_UP_MAX: u64 = 72;
const KINDRED_LETTERS: usize = 5;
/// Of one question, so many unknown words are tried as typos.
const TYPOS_MAX: usize = 16;
const TYPO_LETTERS: std::ops::RangeInclusive<usize> = 4..=20;

/// Routes, each with what a word is worth to it.
type Routes = Vec<(RouteId, u32)>;

pub struct Router {
    /// By stem.
    postings: BTreeMap<String, Routes>,
    /// By row of the thesaurus.
    topics: HashMap<usize, Routes>,
    /// The stem of each word as the map spells it.
    spellings: HashMap<String, String>,
    /// Each example question, with `None` if two routes have it.
    examples: HashMap<String, Option<RouteId>>,
    common: HashSet<String>,
    routes: usize,
}

impl Router {
    pub fn new(map: &Map, library: &Library) -> Self {
        let (postings, topics, spellings, examples, common) = Default::default();
        let mut router =
            Self { postings, topics, spellings, examples, common, routes: map.routes.len() };
        for (id, route) in map.routes.iter().enumerate() {
            router.add(id, route, library);
            for question in &route.questions {
                let owner = router.examples.entry(key(&word::read(question))).or_insert(Some(id));
                *owner = owner.filter(|owner| *owner == id);
            }
        }
        let is_common = |routes: &[(RouteId, u32)]| {
            let having = routes.iter().filter(|(_, worth)| *worth >= IN_ANSWER).count();
            having >= 4 && having * 5 >= router.routes * 2
        };
        let common = router.postings.iter().filter(|(_, routes)| is_common(routes));
        Self { common: common.map(|(stem, _)| stem.clone()).collect(), ..router }
    }

    pub fn route(&self, question: &str) -> Option<RouteId> {
        let words = word::read(question);
        self.examples.get(&key(&words)).copied().unwrap_or_else(|| self.closest(&words, None))
    }

    /// The route that these words point to, leaving one aside.
    pub fn closest(&self, words: &[Word], aside: Option<RouteId>) -> Option<RouteId> {
        let (mut scores, mut unknown) = (vec![0_u64; self.routes], 0);
        let (mut stems, mut topics, mut typos) = (BTreeSet::new(), BTreeSet::new(), 0..TYPOS_MAX);
        for word in words.iter().filter(|word| word.has_content() && stems.insert(&word.stem)) {
            let is_talk = word.is(Class::PLAIN | Class::STRONG | Class::YES | Class::TIME);
            let rows = english::topics(&word.stem);
            let is_strange = word.class.is_empty() && rows.is_empty();
            let own = self.postings.get(&word.stem).map(|routes| (routes, 100));
            let own = own.or_else(|| self.resembling(word, is_strange && typos.next().is_some()));
            let related = rows
                .iter()
                .filter(|row| topics.insert(**row))
                .filter_map(|row| self.topics.get(row));
            let found =
                Vec::from_iter(own.into_iter().chain(related.map(|routes| {
                    (routes, if own.is_some() { AS_ALSO_RELATED } else { AS_RELATED })
                })));
            unknown += u64::from(found.is_empty() && word.class.is_empty());
            for (routes, share) in found {
                let all: u64 = routes.iter().map(|(_, worth)| u64::from(*worth)).sum();
                let rarity = rarity(routes.len(), self.routes);
                for (route, worth) in routes.iter().filter(|(route, _)| Some(*route) != aside) {
                    let worth = u64::from(*worth);
                    let share =
                        if is_talk && worth < IN_ID.into() { share * AS_TALK / 100 } else { share };
                    // Half by how few routes have it, and half by how much of its use is this route's.
                    let weight = (rarity + 100 * worth / all) / 2;
                    scores
                        .get_mut(*route)
                        .into_iter()
                        .for_each(|score| *score += share * weight * worth / 100);
                }
            }
        }
        let (route, best) = scores.iter().copied().enumerate().max_by_key(|(_, score)| *score)?;
        let others = scores.iter().enumerate().filter(|(other, _)| *other != route);
        let second = others.map(|(_, score)| *score).max().unwrap_or(0);
        let is_sure = best >= SCORE_MIN + FOR_UNKNOWN * unknown.min(4)
            && second * 100 <= best * RUNNER_UP_MAX;
        is_sure.then_some(route)
    }

    fn add(&mut self, id: RouteId, route: &Route, library: &Library) {
        let limits = route.boundaries.iter().flat_map(|one| one.phrases.iter().chain([&one.claim]));
        let passages = route.support.iter().flat_map(|to| library.at(to));
        let texts = [(&route.id, IN_ID), (&route.answer, IN_ANSWER)]
            .into_iter()
            .chain(route.questions.iter().map(|text| (text, IN_QUESTION)))
            .chain(limits.map(|text| (text, IN_ANSWER)))
            .chain(passages.map(|one| (&one.text, IN_SOURCE)));
        let (mut worths, mut topics) = (BTreeMap::<String, u32>::new(), BTreeMap::new());
        for (text, worth) in texts {
            for word in word::read(text).into_iter().filter(Word::has_content) {
                let sum = worths.entry(word.stem.clone()).or_default();
                *sum = raised(*sum, worth, FOR_REPEAT);
                self.spellings.insert(word.text, word.stem);
            }
        }
        for (stem, worth) in worths {
            for row in english::topics(&stem) {
                let sum = topics.entry(*row).or_default();
                *sum = raised(*sum, worth, FOR_TOPIC);
            }
            self.postings.entry(stem).or_default().push((id, worth));
        }
        for (row, worth) in topics {
            self.topics.entry(row).or_default().push((id, worth));
        }
    }

    /// The routes of a word of the map that this one is like, and the share of its worth to give.
    fn resembling(&self, word: &Word, may_be_typo: bool) -> Option<(&Routes, u64)> {
        let corrected = may_be_typo.then(|| self.corrected(&word.text)).flatten();
        let share = if word.text.len() > KINDRED_LETTERS { AS_TYPO } else { AS_KINDRED };
        let kindred = || self.kindred(&word.stem).filter(|_| word.class.is_empty());
        corrected.map(|routes| (routes, share)).or_else(|| Some((kindred()?, AS_KINDRED)))
    }

    /// Whether so many routes have it that it says nothing, like the product's name.
    pub fn is_common(&self, stem: &str) -> bool {
        self.common.contains(stem)
    }

    /// The routes of a word in the map that begins as this does, or that this ends with.
    fn kindred(&self, stem: &str) -> Option<&Routes> {
        let start = stem.get(..KINDRED_LETTERS)?;
        let mut after = self.postings.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        let alike =
            after.next().filter(|(other, _)| other.starts_with(start)).map(|(_, routes)| routes);
        let parts = (3..stem.len().min(20))
            .filter_map(|at| stem.split_at_checked(at))
            .flat_map(<[&str; 2]>::from);
        alike.or_else(|| {
            parts.filter(|part| part.len() >= 4).find_map(|part| self.postings.get(part))
        })
    }

    /// The routes of a word in the map that is one slip away.
    fn corrected(&self, typed: &str) -> Option<&Routes> {
        let typed = Some(typed.as_bytes()).filter(|typed| TYPO_LETTERS.contains(&typed.len()))?;
        let mut buffer = Vec::new();
        let mut find = |parts: [&[u8]; 3]| {
            buffer.clear();
            parts.iter().for_each(|part| buffer.extend_from_slice(part));
            self.postings.get(self.spellings.get(std::str::from_utf8(&buffer).ok()?)?)
        };
        (1..=typed.len()).find_map(|at| {
            let (start, rest) = typed.split_at(at);
            let tail = rest.get(1..).unwrap_or_default();
            let swapped =
                if let [a, b, end @ ..] = rest { find([start, &[*b, *a], end]) } else { None };
            // One letter turns a short word into many others.
            swapped.or_else(|| {
                let mut letters = (b'a'..=b'z').filter(|_| typed.len() > 4);
                let changed = letters.find_map(|new| {
                    find([start, &[new], rest]).or_else(|| find([start, &[new], tail]))
                });
                changed.or_else(|| find([start, &[], tail]).filter(|_| typed.len() > 4))
            })
        })
    }
}

/// From 100 for a word that one of `all` has, down towards 0 for one that each has.
pub fn rarity(having: usize, all: usize) -> u64 {
    let bits = |count: usize| u64::from((count as u128).saturating_pow(8).max(1).ilog2());
    100 * (bits(all + 1).saturating_sub(bits(having))) / bits(all + 1).max(1)
}

/// The larger of the two in full, and so many tenths of the other.
fn raised(sum: u32, worth: u32, tenths: u32) -> u32 {
    (sum.max(worth) + tenths * sum.min(worth) / 10).min(WORTH_MAX)
}

fn key(words: &[Word]) -> String {
    Vec::from_iter(words.iter().map(|word| word.text.as_str())).join(" ")
}
