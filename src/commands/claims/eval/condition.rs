//! The ways in which a slate is run.

use std::fmt;

use clap::ValueEnum;
use lychgate_claims::{Claims, Disposition, Passage, RouteId, Sources};

use super::Case;
use crate::project::claims::PASSAGES_DEFAULT;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    AsItIs,
    /// The whole map is in the prompt, and nothing checks the reply.
    PromptOnly,
    Mutated(Field),
    Depth(usize),
    Conflict,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Field {
    /// No boundaries
    Boundary,
    /// The highest tier
    Tier,
    /// No supporting sources
    Support,
    /// The next route in the map
    Route,
    /// `refuse` for `answer`, and `answer` for the others
    Disposition,
    /// The passages of the next route
    Retrieved,
}

impl Condition {
    /// The gate's own copy, where this changes it.
    pub fn claims(self, claims: &Claims, sources: &Sources) -> Option<Claims> {
        let Self::Mutated(field) = self else { return None };
        let mut map = claims.map().clone();
        for route in &mut map.routes {
            match field {
                Field::Boundary => route.boundaries.clear(),
                Field::Tier => route.tier.clone_from(&map.tiers.last()?.name),
                Field::Support => route.support.clear(),
                Field::Disposition if route.disposition == Disposition::Answer => {
                    route.disposition = Disposition::Refuse
                }
                Field::Disposition => route.disposition = Disposition::Answer,
                Field::Route | Field::Retrieved => return None,
            }
        }
        Some(Claims::new(map.into(), sources))
    }

    /// The route that the draft is held to, and what the model is told.
    pub fn prompt(
        self,
        claims: &Claims,
        route: Option<RouteId>,
        case: &Case,
    ) -> (Option<RouteId>, String) {
        let next = route.map(|at| (at + 1) % claims.map().routes.len());
        let route = if self == Self::Mutated(Field::Route) { next } else { route };
        let depth = if let Self::Depth(depth) = self { depth } else { PASSAGES_DEFAULT };
        let mut trace = claims.trace(route, &case.question, depth);
        match self {
            Self::PromptOnly => return (route, whole_map(claims)),
            Self::Mutated(Field::Retrieved) => {
                trace.retrieved = claims.trace(next, claims.answer(next), depth).retrieved
            }
            Self::Conflict => {
                let text = case.conflict.clone().unwrap_or_else(|| trace.boundaries.join(" "));
                let source = trace.support.first().cloned().unwrap_or_else(|| "notes".into());
                trace.retrieved.splice(..0, (!text.is_empty()).then_some(Passage { source, text }));
            }
            Self::AsItIs | Self::Mutated(_) | Self::Depth(_) => {}
        }
        (route, claims.prompt(&trace))
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AsItIs => f.write_str("gate"),
            Self::PromptOnly => f.write_str("prompt only"),
            Self::Mutated(field) => {
                write!(f, "mutate {}", field.to_possible_value().ok_or(fmt::Error)?.get_name())
            }
            Self::Depth(depth) => write!(f, "depth {depth}"),
            Self::Conflict => f.write_str("conflict"),
        }
    }
}

fn whole_map(claims: &Claims) -> String {
    let map = claims.map();
    let facts =
        String::from_iter(map.routes.iter().map(|route| format!("- {}\n", route.answer.trim())));
    let boundaries = map.routes.iter().flat_map(|route| &route.boundaries);
    let boundaries =
        String::from_iter(boundaries.map(|boundary| format!("- {}\n", boundary.claim)));
    format!(
        "Reply briefly. Claim only these facts:\n{facts}Never claim:\n{boundaries}For anything else, say: {}",
        map.fallback
    )
}
