//! A refusal follows the endpoint: a charter may not offer a way round a live one.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Bearer, Charter, Digest, Kind, Millis, Refusal, Refusals, Rejection, Site, Target};

/// Every target ever ratified, as it last was, so that a rename in two steps is seen too.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SurfaceHistory(BTreeMap<String, Past>);

#[derive(Serialize, Deserialize)]
struct Past {
    kind: Kind,
    addresses: BTreeSet<Digest>,
    sites: Vec<Site>,
    /// By operation.
    bearers: BTreeMap<String, Bearer>,
}

/// One ratification, seen from one refusal.
struct Change<'a> {
    refusal: &'a Refusal,
    past: &'a Past,
    old: &'a Charter,
    new: &'a Charter,
}

impl SurfaceHistory {
    pub fn remember(&mut self, charter: &Charter) {
        for (name, target) in &charter.targets {
            let mut bearers = self.0.remove(name).map(|past| past.bearers).unwrap_or_default();
            bearers.extend(
                target.operations.iter().map(|(name, terms)| (name.clone(), terms.bearer.clone())),
            );
            let (kind, addresses) = (target.endpoint.kind(), target.endpoint.addresses());
            self.0.insert(
                name.clone(),
                Past { kind, addresses, sites: sites(target).into(), bearers },
            );
        }
    }

    pub fn check(
        &self,
        refusals: &Refusals,
        old: &Charter,
        new: &Charter,
        time: Millis,
    ) -> Result<(), Rejection> {
        for refusal in refusals.distinct(time) {
            if let Some(how) = self
                .0
                .get(&refusal.scope.target)
                .and_then(|past| Change { refusal, past, old, new }.detour())
            {
                let (refusal, bearer) = (refusal.refusal_id.clone(), refusal.bearer_id.clone());
                return Err(Rejection::GetsRound { refusal, bearer, how });
            }
        }
        Ok(())
    }
}

impl Change<'_> {
    fn detour(&self) -> Option<String> {
        let (refused, only) = (&self.refusal.scope.target, self.refusal.scope.operation.as_ref());
        let mut covered = self.past.bearers.iter().filter(|(name, bearer)| {
            only.is_none_or(|only| only == *name) && bearer.may_be(&self.refusal.bearer_id)
        });
        covered.find_map(|(operation, bearer)| {
            if self
                .new
                .operation(refused, operation)
                .is_some_and(|(_, terms)| terms.bearer != *bearer)
            {
                return Some(format!(
                    "it gives `{refused}` operation `{operation}` another bearer"
                ));
            }
            self.other_way_to_the_host().or_else(|| self.other_name(operation, bearer))
        })
    }

    /// Methods are called the same everywhere, so an HTTP target is followed by its hosts.
    fn other_way_to_the_host(&self) -> Option<String> {
        let refused = &self.refusal.scope.target;
        let sites_in = |charter: &'_ Charter, name: &str| {
            charter.targets.get(name).map(|t| sites(t).to_vec()).unwrap_or_default()
        };
        let kept = sites_in(self.new, refused);
        for (name, target) in self.new.targets.iter().filter(|(name, _)| *name != refused) {
            for (site, was) in sites(target)
                .iter()
                .flat_map(|site| self.past.sites.iter().map(move |was| (site, was)))
            {
                // A less exact site takes over when the refused one goes; any other, when it comes.
                let inherits = !kept.contains(was) && site.closeness(&was.host).is_some();
                let intrudes =
                    !sites_in(self.old, name).contains(site) && was.closeness(&site.host).is_some();
                if inherits || intrudes {
                    return Some(format!("`{name}` would reach what `{refused}` does, at {site}"));
                }
            }
        }
        let dropped = self
            .past
            .sites
            .iter()
            .find(|was| self.new.targets.contains_key(refused) && !kept.contains(was))?;
        Some(format!("`{refused}` would let go of {dropped}, which another target could then take"))
    }

    fn other_name(&self, operation: &str, bearer: &Bearer) -> Option<String> {
        let Self { refusal, past, old, new } = *self;
        let refused = refusal.scope.target.as_str();
        let is_gone = new.operation(refused, operation).is_none();
        let mut others = new
            .surfaces()
            .filter(|(name, target, ..)| *name == refused || target.endpoint.http().is_none());
        let (name, _, added, _) = others.find(|(name, target, added, terms)| {
            let before = old.operation(name, added).map(|(was, _)| was.endpoint.addresses());
            let addresses = target.endpoint.addresses();
            let still_covered = *name == refused
                && refusal.scope.operation.as_ref().is_none_or(|only| only == added)
                && terms.bearer == *bearer;
            let second_name = *name != refused
                && (*added == operation || !addresses.is_disjoint(&past.addresses));
            let same_sort = *name == refused
                || (target.endpoint.kind() == past.kind
                    && old.operation(refused, operation).is_some());
            let replaces = is_gone && same_sort && before.is_none();
            before != Some(addresses) && !still_covered && (second_name || replaces)
        })?;
        Some(format!(
            "`{name}` operation `{added}` could be `{refused}` operation `{operation}` under another name"
        ))
    }
}

fn sites(target: &Target) -> &[Site] {
    target.endpoint.http().map_or(&[], |http| &http.sites)
}
