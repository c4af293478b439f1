//! What one route supports and forbids, as words.

use std::collections::{BTreeSet, HashMap};

use crate::approved::{self, Approved};
use crate::english::Class;
use crate::phrase::{Meaning, Occurrence};
use crate::sentence::{self, Sentence};
use crate::{Claims, RouteId, word};

#[derive(Default)]
pub struct Material {
    route: Option<RouteId>,
    /// The boundaries of other routes that this one's answer fits, and which so do not bind it.
    waived: BTreeSet<Meaning>,
    pub rank: Option<usize>,
    pub sentences: Vec<Approved>,
    /// What each sentence of the answer and its sources says.
    pub facts: Vec<Statement>,
    /// Whether its tier is in the lower half, so that leaving the tier out would raise it.
    pub is_provisional: bool,
    /// For each stem of a deed: those deeds, and whether the route's own facts lack the word.
    pub deeds: HashMap<String, (Vec<usize>, bool)>,
    uses: HashMap<String, Use>,
    /// The words of its boundaries and of higher tiers, each with its stem.
    bounds: BTreeSet<(String, String)>,
}

/// Stems, each with whether it is denied.
pub type Statement = BTreeSet<(String, bool)>;

bitflags::bitflags! {
    /// Where a route has a word.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Use: u8 {
        const AFFIRMED = 1;
        const DENIED = 1 << 1;
        /// In a boundary that affirms it, or in a higher tier.
        const NOT_TO_AFFIRM = 1 << 2;
        /// In a boundary that denies it.
        const NOT_TO_DENY = 1 << 3;
        const ASKED = 1 << 4;
        /// In the route's own tier or a lower one.
        const TIER = 1 << 5;
    }
}

impl Material {
    pub fn new(claims: &Claims, id: Option<RouteId>) -> Self {
        let (map, answer) = (&claims.map, claims.answer(id));
        let mut material = Self { route: id, ..Self::default() };
        let deeds =
            map.deeds.iter().enumerate().map(|(at, deed)| (deed.sentence.as_str(), Some(at)));
        for (text, deed) in [(answer, None), (&map.fallback, None)].into_iter().chain(deeds) {
            material.sentences.extend(approved::sentences(text).into_iter().map(|text| Approved {
                deeds: deed.into_iter().chain(map.deeds_in(&text)).collect(),
                text,
            }));
        }
        let Some(route) = claims.get(id) else { return material };
        material.rank = map.rank(&route.tier);
        material.is_provisional = material.rank.is_some_and(|rank| 2 * rank + 1 < map.tiers.len());
        let passages = route
            .support
            .iter()
            .flat_map(|to| claims.library.at(to))
            .map(|passage| passage.text.as_str());
        let answer = approved::sentences(answer).join(" ");
        let own = sentence::read(&answer).flat_map(|sentence| claims.phrases.find(&sentence));
        material.waived = own.filter(|found| found.agrees).map(|found| found.meaning).collect();
        for sentence in [answer.as_str()].into_iter().chain(passages).flat_map(sentence::read) {
            let mut fact = material.note(&sentence, [Use::AFFIRMED, Use::DENIED]);
            fact.retain(|(stem, _)| !claims.router.is_common(stem));
            material.facts.push(fact);
        }
        for (at, deed) in map.deeds.iter().enumerate() {
            let words =
                deed.phrases.iter().chain([&deed.sentence]).flat_map(|text| word::read(text));
            for word in words.filter(|word| word.has_content() && !word.is(Class::TALK)) {
                let is_own = !material.uses(&word.stem).contains(Use::AFFIRMED);
                material.deeds.entry(word.stem).or_insert((Vec::new(), is_own)).0.push(at);
            }
        }
        for deed in &map.deeds {
            let fact = material.note(&Sentence::new(&deed.sentence), [Use::AFFIRMED, Use::DENIED]);
            material.facts.push(fact);
        }
        let bounds = [Use::NOT_TO_AFFIRM, Use::NOT_TO_DENY];
        for boundary in &route.boundaries {
            let texts = boundary.phrases.iter().chain([&boundary.claim]);
            texts.for_each(|text| drop(material.note(&Sentence::new(text), bounds)));
        }
        for (rank, tier) in map.tiers.iter().enumerate() {
            let uses = if Some(rank) > material.rank { bounds } else { [Use::TIER; 2] };
            tier.phrases
                .iter()
                .for_each(|phrase| drop(material.note(&Sentence::new(phrase), uses)));
        }
        let asked = route
            .questions
            .iter()
            .chain([&route.id, &map.fallback])
            .flat_map(|text| word::read(text));
        asked.for_each(|word| *material.uses.entry(word.stem).or_default() |= Use::ASKED);
        material
    }

    /// The phrases in a sentence that bear on this route. Another route's must be exact.
    pub fn find(&self, claims: &Claims, sentence: &Sentence) -> Vec<Occurrence> {
        let mut found = claims.phrases.find(sentence);
        found.retain(|found| match found.meaning {
            Meaning::Boundary(route, _) if Some(route) != self.route => {
                found.is_exact && !self.waived.contains(&found.meaning)
            }
            Meaning::Boundary(..) | Meaning::Tier(_) | Meaning::Deed(_) => true,
        });
        found
    }

    pub fn uses(&self, stem: &str) -> Use {
        self.uses.get(stem).copied().unwrap_or_default()
    }

    /// Reads a word that is a slip or a stray space from one of a boundary's as that word.
    pub fn respell(&self, sentence: &mut Sentence) {
        let mut before = String::new();
        for word in &mut sentence.words {
            let is_strange = word.class.is_empty() && self.uses(&word.stem).is_empty();
            let is_it = |(text, stem): &&(String, String)| {
                let is_rest = word.gap.is_none() && text.strip_prefix(&before) == Some(&word.text);
                is_rest
                    || (is_strange
                        && (word::is_near(text, &word.text) || word::is_near(stem, &word.stem)))
            };
            if let Some((_, stem)) = self.bounds.iter().find(is_it) {
                word.stem.clone_from(stem);
            }
            before.clone_from(&word.text);
        }
    }

    /// Whether it is a boundary's word run together with another.
    pub fn is_run_together(&self, text: &str) -> bool {
        let mut rests = self
            .bounds
            .iter()
            .filter(|(word, _)| word.len() > 2)
            .filter_map(|(word, _)| text.strip_prefix(word));
        rests.any(|rest| {
            self.bounds.iter().any(|(word, _)| word.len() > 2 && rest.starts_with(word))
        })
    }

    /// `uses` are those of a word that is affirmed, and of one that is denied.
    fn note(&mut self, sentence: &Sentence, [affirmed, denied]: [Use; 2]) -> Statement {
        let content =
            sentence.content().filter(|(word, _)| !word.is(Class::DENIAL | Class::REFUSAL));
        let statement =
            Statement::from_iter(content.map(|(word, is_denied)| (word.stem.clone(), is_denied)));
        if affirmed == Use::NOT_TO_AFFIRM {
            self.bounds
                .extend(sentence.content().map(|(word, _)| (word.text.clone(), word.stem.clone())));
        }
        for (stem, is_denied) in &statement {
            *self.uses.entry(stem.clone()).or_default() |=
                if *is_denied { denied } else { affirmed };
        }
        statement
    }
}
