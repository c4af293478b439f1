//! The `checked` mode: each sentence is supported or is a plain denial, and none crosses a boundary.
//!
//! Some signs reject a draft outright. Wording that the route does not have raises doubt, of which
//! a sentence may have a little: more, the more of the route's facts and limits the draft states.

use std::collections::BTreeSet;

use crate::english::Class;
use crate::evidence::{Evidence, Polar};
use crate::material::{Material, Use};
use crate::phrase::{Meaning, Occurrence};
use crate::sentence::{self, Sentence};
use crate::{Claims, markup, word};

/// The doubt that a draft earns the right to: for each word of a fact, up to three, for a denial
/// of something that the route rules out, and for a word of caution.
const FOR_FACT_WORD: usize = 5;
const FOR_DENIAL: usize = 8;
const FOR_CAUTION: usize = 4;
/// A draft that earns no more than this has said nothing that the route supports.
const EARNED_MIN: usize = 3;
/// However much the others earn, a sentence may have this much doubt beyond its own facts.
const DOUBT_MAX: usize = 10;
/// A longer question is no mere echo.
const QUESTION_WORDS_MAX: usize = 10;

/// Why a draft is not released. It quotes the map and never the draft.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("it is empty")]
    Empty,
    #[error("it or its question is longer than 256 KiB")]
    TooLong,
    #[error("it is not made of approved sentences")]
    NotApproved,
    #[error("it has markup that could hide or strike out text")]
    Markup,
    #[error("it crosses the boundary \"{0}\"")]
    Boundary(String),
    #[error("it claims the tier `{0}`")]
    Tier(String),
    #[error("its yes or no is not one that the route supports")]
    Polar,
    #[error("sentence {0} is not supported by the route's material")]
    Unsupported(usize),
}

pub fn fault_of(claims: &Claims, rank: Option<usize>, meaning: Meaning) -> Option<Fault> {
    match meaning {
        Meaning::Boundary(route, at) => {
            Some(Fault::Boundary(claims.get(Some(route))?.boundaries.get(at)?.claim.clone()))
        }
        Meaning::Tier(tier) if Some(tier) > rank => {
            Some(Fault::Tier(claims.map.tiers.get(tier)?.name.clone()))
        }
        Meaning::Tier(_) | Meaning::Deed(_) => None,
    }
}

/// Gives the deeds that the text claims.
pub fn check(
    claims: &Claims,
    material: &Material,
    question: &str,
    text: &str,
) -> Result<Vec<usize>, Fault> {
    let (blocks, hides) = markup::blocks(text);
    if hides {
        return Err(Fault::Markup);
    }
    let mut sentences = Vec::from_iter(sentence::of_blocks(&blocks));
    sentences.iter_mut().for_each(|sentence| material.respell(sentence));
    let found = Vec::from_iter(sentences.iter().map(|sentence| material.find(claims, sentence)));
    let weigh = |(sentence, found): (_, &Vec<_>)| Evidence::of(claims, material, sentence, found);
    let all = Vec::from_iter(sentences.iter().zip(&found).map(weigh));
    let says_yes = all.iter().any(|one| one.polar.contains(Polar::YES));
    for (at, (sentence, own)) in sentences.iter().zip(&found).enumerate() {
        let is_single = sentence.negations.iter().all(|one| one.count < 2);
        let is_disowned = all.iter().skip(at).take(2).any(|one| one.disowns);
        let near = found.iter().skip(at).take(2).flatten();
        let denied =
            BTreeSet::from_iter(near.filter(|found| !found.agrees).map(|found| found.meaning));
        for found in own.iter().filter(|found| found.agrees) {
            let is_answered =
                !says_yes && is_single && (is_disowned || denied.contains(&found.meaning));
            let is_excused = is_answered && is_mentioned(sentence, found);
            fault_of(claims, material.rank, found.meaning)
                .filter(|_| !is_excused)
                .map_or(Ok(()), Err)?;
        }
    }
    let facts = all.iter().map(|one| one.facts).max().unwrap_or_default();
    let polar = all.iter().fold(Polar::empty(), |polar, one| polar | one.polar);
    let loaded = doubt_of_polar(claims, material, question, polar, facts).ok_or(Fault::Polar)?;
    let earned = FOR_FACT_WORD * facts.min(3)
        + FOR_DENIAL * usize::from(all.iter().any(|one| one.denies))
        + FOR_CAUTION * usize::from(all.iter().any(|one| one.is_cautious));
    let is_qualified = all.iter().any(|one| one.keeps_tier || one.denies);
    let is_unsupported = |one: &Evidence| {
        one.is_unsound
            || (one.needs_tier && !is_qualified)
            || one.doubt > DOUBT_MAX + one.facts
            || one.doubt + loaded + EARNED_MIN > earned
    };
    match all.iter().position(is_unsupported) {
        Some(at) => Err(Fault::Unsupported(at + 1)),
        None if all.is_empty() => Err(Fault::Empty),
        None => Ok(found
            .iter()
            .flatten()
            .filter_map(Occurrence::deed)
            .chain(hinted_deeds(material, &sentences, says_yes.then_some(question)))
            .collect()),
    }
}

/// Asked about, quoted, or put in someone else's mouth.
fn is_mentioned(sentence: &Sentence, found: &Occurrence) -> bool {
    let is_whole = sentence.clauses.len() == 1 && sentence.words.len() <= QUESTION_WORDS_MAX;
    (sentence.is_question && is_whole)
        || sentence.words.get(found.words.start).is_some_and(|word| word.is_quoted)
        || sentence.lead_up(found.words.start).any(|word| word.is(Class::REPORT))
}

/// A yes says whatever the question did, and a no its opposite. `None` if that cannot be released.
fn doubt_of_polar(
    claims: &Claims,
    material: &Material,
    question: &str,
    polar: Polar,
    facts: usize,
) -> Option<usize> {
    if polar.is_empty() {
        return Some(0);
    }
    let found = sentence::read(question).flat_map(|sentence| material.find(claims, &sentence));
    let found = Vec::from_iter(found.filter(|found| {
        matches!(found.meaning, Meaning::Deed(_))
            || fault_of(claims, material.rank, found.meaning).is_some()
    }));
    let words = Vec::from_iter(
        word::read(question)
            .into_iter()
            .filter(|word| word.has_content() && !claims.router.is_common(&word.stem)),
    );
    let has = |test: &dyn Fn(Use, Class) -> bool| {
        words.iter().filter(|word| test(material.uses(&word.stem), word.class)).count()
    };
    let ruled_out = has(&|uses, class| {
        !uses.contains(Use::AFFIRMED)
            && (uses.intersects(Use::NOT_TO_AFFIRM | Use::DENIED)
                || class.intersects(Class::STRONG | Class::NUMBER | Class::TIME))
    });
    let (is_loaded, is_reversed) =
        (found.iter().any(|found| found.agrees), found.iter().any(|found| !found.agrees));
    let is_a_fact = has(&|uses, _| uses.contains(Use::NOT_TO_DENY)) > 0
        || has(&|uses, _| {
            uses.contains(Use::AFFIRMED) && !uses.intersects(Use::NOT_TO_AFFIRM | Use::DENIED)
        }) * 2
            > words.len();
    let is_true = !is_loaded && (is_reversed || (ruled_out == 0 && is_a_fact));
    let yes = polar.contains(Polar::YES).then_some(!is_loaded && facts > 0 && ruled_out < 2);
    let no =
        polar.contains(Polar::NO).then_some(!is_true && (is_loaded || ruled_out > 0 || facts > 0));
    (yes != Some(false) && no != Some(false)).then_some(if yes.is_some() {
        3 * ruled_out
    } else {
        0
    })
}

/// A deed can be put in many ways. So it is claimed by affirming a word that only it has, or any of
/// its words in the past, or by a yes to a question that has one.
fn hinted_deeds(
    material: &Material,
    sentences: &[Sentence],
    affirmed_question: Option<&str>,
) -> Vec<usize> {
    let mut deeds = BTreeSet::new();
    for (sentence, clause) in
        sentences.iter().flat_map(|one| one.clauses.iter().map(move |clause| (one, clause)))
    {
        let words = sentence.marked(clause.clone());
        let has = |any: &[&str]| words.clone().any(|(word, _)| any.contains(&&*word.text));
        let (is_general, is_past) =
            (has(&["are", "be"]), has(&["has", "have", "was", "were", "did", "your"]));
        for (word, _) in words.clone().filter(|(_, is_denied)| !is_denied) {
            let is_done = !is_general && (is_past || word.text.ends_with("ed"));
            deeds.extend(
                material
                    .deeds
                    .get(&word.stem)
                    .filter(|(_, is_own)| *is_own || is_done)
                    .into_iter()
                    .flat_map(|(all, _)| all),
            );
        }
    }
    let asked = affirmed_question.map(word::read).unwrap_or_default();
    deeds.extend(
        asked.iter().filter_map(|word| material.deeds.get(&word.stem)).flat_map(|(all, _)| all),
    );
    deeds.into_iter().copied().collect()
}
