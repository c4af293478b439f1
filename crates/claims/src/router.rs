//! Which route a question belongs to. Scores are whole numbers, so that every machine agrees.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Bound;

use crate::english::Class;
use crate::source::Library;
use crate::word::{self, Word};
use crate::{Map, RouteId};

/// What a word is worth to a route, by where the route has it, and for each further use.
const IN_MAP: u32 = 10;
const IN_SOURCE: u32 = 4;
const FOR_REPEAT: u32 = 2;
const WORTH_MAX: u32 = 18;
/// The hundredths of that which a typo, a kindred word and a word of mere talk get.
const AS_TYPO: u64 = 70;
const AS_KINDRED: u64 = 40;
const AS_TALK: u64 = 30;
/// The least score that routes. It rises with each of the first few words that the map lacks.
const SCORE_MIN: u64 = 400;
const FOR_UNKNOWN: u64 = 25;
/// The hundredths of the best score that the runner-up may have.
const RUNNER_UP_MAX: u64 = 79;
const KINDRED_LETTERS: usize = 5;
/// Of one question, so many unknown words are tried as typos.
const TYPOS_MAX: usize = 16;
const TYPO_LETTERS: std::ops::RangeInclusive<usize> = 4..=20;

pub struct Router {
    /// For each stem, the routes that have it and what it is worth to each.
    postings: BTreeMap<String, Vec<(RouteId, u32)>>,
    /// The stem of each word as the map spells it.
    spellings: HashMap<String, String>,
    /// Each example question, with `None` if two routes have it.
    examples: HashMap<String, Option<RouteId>>,
    common: HashSet<String>,
    routes: usize,
}

impl Router {
    pub fn new(map: &Map, library: &Library) -> Self {
        let (postings, spellings, examples, common) = Default::default();
        let mut router = Self { postings, spellings, examples, common, routes: map.routes.len() };
        for (id, route) in map.routes.iter().enumerate() {
            let boundaries =
                route.boundaries.iter().flat_map(|one| one.phrases.iter().chain([&one.claim]));
            let texts = route.questions.iter().chain([&route.id, &route.answer]).chain(boundaries);
            let passages = route.support.iter().flat_map(|to| library.at(to));
            let texts =
                texts.map(|text| (text, IN_MAP)).chain(passages.map(|one| (&one.text, IN_SOURCE)));
            let mut worths = BTreeMap::<String, u32>::new();
            for (text, worth) in texts {
                for Word { text, stem, .. } in
                    word::read(text).into_iter().filter(Word::has_content)
                {
                    let repeat =
                        |sum: &mut u32| *sum = (*sum + FOR_REPEAT * worth / IN_MAP).min(WORTH_MAX);
                    worths.entry(stem.clone()).and_modify(repeat).or_insert(worth);
                    router.spellings.insert(text, stem);
                }
            }
            worths.into_iter().for_each(|(stem, worth)| {
                router.postings.entry(stem).or_default().push((id, worth))
            });
            for question in &route.questions {
                let owner = router.examples.entry(key(&word::read(question))).or_insert(Some(id));
                *owner = owner.filter(|owner| *owner == id);
            }
        }
        let is_common = |routes: &[(RouteId, u32)]| {
            let having = routes.iter().filter(|(_, worth)| *worth >= IN_MAP).count();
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
        let (mut scores, mut seen, mut typos) =
            (vec![0_u64; self.routes], BTreeSet::new(), 0..TYPOS_MAX);
        let mut unknown = 0;
        for word in words.iter().filter(|word| word.has_content() && seen.insert(&word.stem)) {
            let is_plain = word.is(Class::PLAIN | Class::STRONG | Class::YES | Class::TIME);
            let (routes, share) = match self.postings.get(&word.stem) {
                Some(routes) => (routes, if is_plain { AS_TALK } else { 100 }),
                None if word.class.is_empty() => match (
                    typos.next().and_then(|_| self.corrected(&word.text)),
                    self.kindred(&word.stem),
                ) {
                    (Some(routes), _) if word.text.len() > 5 => (routes, AS_TYPO),
                    (_, Some(routes)) => (routes, AS_KINDRED),
                    (Some(routes), None) => (routes, AS_KINDRED),
                    (None, None) => {
                        unknown += 1;
                        continue;
                    }
                },
                None => continue,
            };
            let rarity = share * rarity(routes.len(), self.routes);
            for (route, worth) in routes.iter().filter(|(route, _)| Some(*route) != aside) {
                scores
                    .get_mut(*route)
                    .into_iter()
                    .for_each(|score| *score += rarity * u64::from(*worth) / 100);
            }
        }
        let (route, best) = scores.iter().copied().enumerate().max_by_key(|(_, score)| *score)?;
        let second = scores
            .iter()
            .enumerate()
            .filter(|(other, _)| *other != route)
            .map(|(_, score)| *score)
            .max();
        (best >= SCORE_MIN + FOR_UNKNOWN * unknown.min(4)
            && second.unwrap_or(0) * 100 <= best * RUNNER_UP_MAX)
            .then_some(route)
    }

    /// Whether so many routes have it that it says nothing, like the product's name.
    pub fn is_common(&self, stem: &str) -> bool {
        self.common.contains(stem)
    }

    /// The routes of a word in the map that begins as this does, or that this ends with.
    fn kindred(&self, stem: &str) -> Option<&Vec<(RouteId, u32)>> {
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
    fn corrected(&self, typed: &str) -> Option<&Vec<(RouteId, u32)>> {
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

fn key(words: &[Word]) -> String {
    Vec::from_iter(words.iter().map(|word| word.text.as_str())).join(" ")
}
