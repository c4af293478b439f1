//! A refusal follows the endpoint: a charter may not offer a way round a live one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Bearer, Charter, Digest, Kind, Millis, Refusal, Refusals, Rejection, Target, airlock};

/// Every surface ever ratified, as it last was, so that a rename in two steps is seen too.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SurfaceHistory(BTreeMap<String, BTreeMap<String, Past>>);

#[derive(Serialize, Deserialize)]
struct Past {
    kind: Kind,
    address: Option<Digest>,
    bearer: Bearer,
}

impl SurfaceHistory {
    pub fn remember(&mut self, charter: &Charter) {
        for (name, target, operation, terms) in charter.surfaces() {
            let past = Past {
                kind: target.endpoint.kind(),
                address: address(target),
                bearer: terms.bearer.clone(),
            };
            self.0.entry(name.into()).or_default().insert(operation.into(), past);
        }
    }

    pub fn check(
        &self,
        refusals: &Refusals,
        old: &Charter,
        new: &Charter,
        time: Millis,
    ) -> Result<(), Rejection> {
        let moved = |name: &str, target: &Target, operation: &str| {
            old.operation(name, operation).is_none_or(|(was, _)| address(was) != address(target))
        };
        let fresh =
            Vec::from_iter(new.surfaces().filter(|(name, target, op, _)| moved(name, target, op)));
        for refusal in refusals.distinct(time) {
            let refused = refusal.scope.target.as_str();
            let reject = |how: String| {
                let (refusal, bearer) = (refusal.refusal_id.clone(), refusal.bearer_id.clone());
                Err(Rejection::GetsRound { refusal, bearer, how })
            };
            for (operation, past) in self.covered_by(refusal) {
                let now = new.operation(refused, operation);
                if now.is_some_and(|(_, terms)| terms.bearer != past.bearer) {
                    return reject(format!(
                        "it gives `{refused}` operation `{operation}` another bearer"
                    ));
                }
                for (name, target, added, terms) in &fresh {
                    let still_covered = *name == refused
                        && refusal.scope.operation.as_ref().is_none_or(|only| only == added)
                        && terms.bearer == past.bearer;
                    let same_server = past.address.is_some() && past.address == address(target);
                    let second_name = *name != refused && (same_server || *added == operation);
                    let replaces = now.is_none()
                        && (*name == refused || old.operation(refused, operation).is_some())
                        && old.operation(name, added).is_none();
                    if !still_covered
                        && (second_name || replaces)
                        && target.endpoint.kind() == past.kind
                    {
                        return reject(format!(
                            "`{name}` operation `{added}` could be `{refused}` operation `{operation}` under another name"
                        ));
                    }
                }
            }
        }
        Ok(())
    }

    fn covered_by<'a>(&'a self, refusal: &'a Refusal) -> impl Iterator<Item = (&'a str, &'a Past)> {
        let operations = self.0.get(&refusal.scope.target).into_iter().flatten();
        operations.map(|(name, past)| (name.as_str(), past)).filter(|(name, past)| {
            refusal.scope.operation.as_deref().is_none_or(|only| only == *name)
                && past.bearer.may_be(&refusal.bearer_id)
        })
    }
}

fn address(target: &Target) -> Option<Digest> {
    target.endpoint.address().map(|address| Digest::of(&airlock::to_bytes(&address)))
}
