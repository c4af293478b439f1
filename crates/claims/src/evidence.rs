//! One sentence of a draft, weighed word by word against a route's material.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::english::Class;
use crate::material::{Material, Use};
use crate::phrase::Occurrence;
use crate::sentence::{self, Sentence};
use crate::word::Word;
use crate::{Claims, checked};

/// The doubt that a word raises if the route does not support it.
const OF_NEW: usize = 2;
const OF_RULED_OUT: usize = 2;
const OF_STRONG: usize = 6;
const OF_NEVER: usize = 3;
const OF_FUTURE: usize = 2;
const OF_DENIED_FACT: usize = 3;

#[derive(Default)]
pub struct Evidence {
    pub doubt: usize,
    /// The most words that it shares with any one fact.
    pub facts: usize,
    /// It has a number or date of its own, a double negative, or the opposite of a fact.
    pub is_unsound: bool,
    /// It denies something that the route rules out, or says that the speaker cannot help.
    pub denies: bool,
    /// It has a bare verdict, such as "that is false", on whatever came before.
    pub disowns: bool,
    pub is_cautious: bool,
    /// It repeats a fact that holds only at the route's low tier.
    pub needs_tier: bool,
    pub keeps_tier: bool,
    pub polar: Polar,
}

bitflags::bitflags! {
    /// Clauses such as "yes" and "we do not", which take their meaning from the question.
    #[derive(Clone, Copy, Default)]
    pub struct Polar: u8 {
        const YES = 1;
        const NO = 1 << 1;
    }
}

struct Scales<'a> {
    claims: &'a Claims,
    material: &'a Material,
    sentence: &'a Sentence,
    /// For each word, whether it is in a forbidden phrase, which is judged as a whole.
    is_in_phrase: Vec<bool>,
    evidence: Evidence,
}

impl Evidence {
    pub fn of(
        claims: &Claims,
        material: &Material,
        sentence: &Sentence,
        found: &[Occurrence],
    ) -> Self {
        let is_in_phrase = vec![false; sentence.words.len()];
        let mut scales =
            Scales { claims, material, sentence, is_in_phrase, evidence: Self::default() };
        for found in found
            .iter()
            .filter(|found| checked::fault_of(claims, material.rank, found.meaning).is_some())
        {
            scales.is_in_phrase.get_mut(found.words.clone()).unwrap_or_default().fill(true);
            scales.evidence.denies |= !found.agrees;
        }
        sentence.clauses.iter().for_each(|clause| scales.weigh_clause(clause.clone()));
        scales.weigh_facts();
        scales.evidence
    }
}

impl Scales<'_> {
    fn weigh_clause(&mut self, clause: Range<usize>) {
        let sentence = self.sentence;
        let words = sentence.words.get(clause.clone()).unwrap_or_default();
        let has = |class| words.iter().any(|word| word.is(class));
        let is_bare = words.iter().all(|word| !word.has_content() || word.is(Class::YES));
        let is_echo = words.len() <= 4
            && has(Class::AUXILIARY | Class::NEGATOR)
            && (clause.start == 0 || !has(Class::JOINER))
            && !words.iter().any(|word| word.text == "if");
        if is_bare && !sentence.is_question && (is_echo || has(Class::YES)) {
            let is_no = words.iter().filter(|word| word.is(Class::NEGATOR)).count() % 2 == 1;
            self.evidence.polar |= if is_no { Polar::NO } else { Polar::YES };
            self.evidence.denies |= is_no;
            self.evidence.disowns |= is_no;
            return;
        }
        if words.first().is_some_and(|first| matches!(&*first.text, "yes" | "yep" | "yeah" | "yup"))
        {
            self.evidence.polar |= Polar::YES;
        }
        let is_speaker = words.iter().any(|word| word.text == "i");
        let mut is_denial = is_speaker && has(Class::NEGATOR | Class::REFUSAL);
        for (at, (word, is_denied)) in clause.clone().zip(sentence.marked(clause.clone())) {
            let is_in_phrase = self.is_in_phrase.get(at) == Some(&true);
            self.evidence.is_cautious |= word.is(Class::LIMIT);
            self.evidence.doubt +=
                if word.text == "will" && !is_denied && !is_speaker && !has(Class::NEGATOR) {
                    OF_FUTURE
                } else {
                    0
                };
            if is_in_phrase || !word.has_content() || word.is(Class::NEGATIVE) {
                is_denial |= is_in_phrase;
            } else if is_denied {
                is_denial |= self.material.uses(&word.stem).contains(Use::DENIED);
                self.weigh_denied(word, is_speaker);
            } else {
                self.weigh_affirmed(word);
            }
        }
        // Two negations are sound only where one is a boundary's own, as in "it is untrue that it never fails".
        let is_double = sentence
            .negations
            .get(clause.clone())
            .unwrap_or_default()
            .iter()
            .any(|one| one.count > 1)
            || words
                .split(|word| word.text == "that")
                .filter(|part| sentence::is_negative(part))
                .count()
                > 1;
        let has_phrase = self.is_in_phrase.get(clause).unwrap_or_default().contains(&true);
        self.evidence.is_unsound |= is_double && !has_phrase;
        let is_sweeping = words.iter().any(|word| word.is(Class::SWEEPING));
        let is_talk = |word: &Word| {
            word.is(Class::SPEECH | Class::YES | Class::REFUSAL)
                || (!is_speaker
                    && word.is(Class::PLAIN)
                    && self.material.uses(&word.stem).is_empty())
        };
        let is_verdict =
            has(Class::DENIAL) || words.iter().all(|word| !word.has_content() || is_talk(word));
        self.evidence.disowns |= is_verdict && sentence::is_negative(words) && !has(Class::BLOCKER);
        self.evidence.doubt += if is_sweeping && !is_denial { OF_NEVER } else { 0 };
        self.evidence.denies |= is_denial;
    }

    fn weigh_denied(&mut self, word: &Word, is_speaker: bool) {
        let uses = self.material.uses(&word.stem);
        if is_speaker || uses.contains(Use::DENIED) || self.claims.router.is_common(&word.stem) {
        } else if uses.contains(Use::NOT_TO_DENY) {
            self.evidence.is_unsound = true;
        } else if uses.contains(Use::NOT_TO_AFFIRM) {
        } else if uses.contains(Use::AFFIRMED) {
            self.evidence.doubt += OF_DENIED_FACT;
        } else if !word.is(Class::PLAIN) {
            self.evidence.doubt += OF_NEW;
        }
    }

    fn weigh_affirmed(&mut self, word: &Word) {
        let uses = self.material.uses(&word.stem);
        let is_disguised = || !word.text.is_ascii() || self.material.is_run_together(&word.text);
        self.evidence.keeps_tier |= uses.contains(Use::TIER) || word.is(Class::TENTATIVE);
        if uses.contains(Use::AFFIRMED) {
        } else if word.is(Class::NUMBER | Class::TIME) {
            self.evidence.is_unsound = true;
        } else if word.is(Class::STRONG | Class::YES) {
            self.evidence.doubt += OF_STRONG;
        } else if word.is(Class::PLAIN)
            || uses.contains(Use::TIER)
            || self.claims.router.is_common(&word.stem)
        {
        } else if uses.intersects(Use::NOT_TO_AFFIRM | Use::DENIED) {
            self.evidence.doubt += OF_RULED_OUT;
        } else if uses.is_empty() && is_disguised() {
            self.evidence.is_unsound = true;
        } else {
            self.evidence.doubt += OF_NEW;
        }
    }

    /// Finds the fact that it is closest to, and whether it turns that round.
    fn weigh_facts(&mut self) {
        let telling = self.sentence.content().filter(|(word, _)| !word.is(Class::STRONG));
        let said =
            BTreeSet::from_iter(telling.map(|(word, is_denied)| (word.stem.as_str(), is_denied)));
        let is_speakers = self.sentence.words.iter().any(|word| word.text == "i");
        let compare = |fact: &crate::material::Statement| {
            let same =
                fact.iter().filter(|(stem, is_denied)| said.contains(&(stem, *is_denied))).count();
            let turned = fact.iter().filter(|(stem, is_denied)| {
                let uses = self.material.uses(stem);
                let is_bound = if *is_denied {
                    uses.contains(Use::AFFIRMED)
                } else {
                    is_speakers || uses.intersects(Use::DENIED | Use::NOT_TO_AFFIRM)
                };
                said.contains(&(stem, !is_denied))
                    && !said.contains(&(stem, *is_denied))
                    && !is_bound
            });
            let has_tier =
                fact.iter().any(|(stem, _)| self.material.uses(stem).contains(Use::TIER));
            (same, turned.count(), has_tier)
        };
        let closest = self
            .material
            .facts
            .iter()
            .map(compare)
            .max_by_key(|(same, turned, _)| (same + turned, *same));
        let (same, turned, has_tier) = closest.unwrap_or_default();
        self.evidence.facts = same;
        self.evidence.is_unsound |= turned > 0 && same + turned >= 3;
        self.evidence.needs_tier = has_tier && self.material.is_provisional && same > 0;
    }
}
