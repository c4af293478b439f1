//! The charter that was in force at a record, found by following ratifications back.

use std::collections::BTreeMap;
use std::sync::Arc;

use lychgate_core::{Act, Charter, Digest, Fact, Id, Link, Rulebook};
use parking_lot::Mutex;

use crate::{Archive, GateError};

const CHARTERS_MAX: usize = 32;
const LINKS_MAX: usize = 100_000;

/// Reading a ratification means checking its signatures, so what has been read is kept, by hash.
#[derive(Default)]
pub struct Past {
    replaced: Mutex<BTreeMap<Digest, Option<Link>>>,
    charters: Mutex<BTreeMap<Digest, Arc<Charter>>>,
    /// The latest that was asked for, with the ids of its facts.
    rulebook: Mutex<Option<(Vec<Id>, Arc<Rulebook>)>>,
}

impl Past {
    /// `latest` is the ratification that is in force now.
    pub fn charter_at(
        &self,
        archive: &mut Archive,
        mut latest: Option<Link>,
        record: Id,
    ) -> Result<Arc<Charter>, GateError> {
        while let Some(link) = latest.filter(|link| link.id > record) {
            let known = self.replaced.lock().get(&link.hash).copied();
            latest =
                known.map_or_else(|| self.read(archive, link).map(|(replaced, _)| replaced), Ok)?;
        }
        let Some(link) = latest else { return Ok(Arc::default()) };
        let known = self.charters.lock().get(&link.hash).cloned();
        known.map_or_else(|| self.read(archive, link).map(|(_, charter)| charter), Ok)
    }

    /// With those of today's `facts` that stood then. One that has since been revoked is missing.
    pub fn rulebook_at(
        &self,
        archive: &mut Archive,
        latest: Option<Link>,
        record: Id,
        facts: &BTreeMap<String, Fact>,
    ) -> Result<Arc<Rulebook>, GateError> {
        let charter = self.charter_at(archive, latest, record)?;
        let facts = facts.iter().filter(|(_, fact)| fact.id < record);
        let (ids, mut kept) =
            (Vec::from_iter(facts.clone().map(|(_, fact)| fact.id)), self.rulebook.lock());
        kept.take_if(|(own, rulebook)| *own != ids || !Arc::ptr_eq(&rulebook.charter, &charter));
        let facts = facts.map(|(name, fact)| (name.clone(), fact.content.clone()));
        Ok(kept
            .get_or_insert_with(|| (ids, Rulebook::new(charter, facts.collect()).into()))
            .1
            .clone())
    }

    fn read(
        &self,
        archive: &mut Archive,
        link: Link,
    ) -> Result<(Option<Link>, Arc<Charter>), GateError> {
        let entry = archive.entry(link.id)?;
        let Some(Act::Ratify { replaces, charter }) = entry.act() else {
            return Err(GateError::NotFound("ratification", link.id));
        };
        let (mut replaced, mut charters) = (self.replaced.lock(), self.charters.lock());
        (replaced.len() >= LINKS_MAX).then(|| replaced.clear());
        (charters.len() >= CHARTERS_MAX).then(|| charters.clear());
        let replaces = replaces.filter(|earlier| earlier.id < link.id);
        replaced.insert(link.hash, replaces);
        charters.insert(link.hash, charter.clone());
        Ok((replaces, charter.clone()))
    }
}
