//! What the gate found for a question. A model is given a copy; no check reads one.

use serde::Serialize;

use crate::{Claims, Disposition, Mode, Passage, RouteId, approved};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Trace {
    /// `None`, like `disposition` and `tier`, for the fallback.
    pub route: Option<String>,
    pub disposition: Option<Disposition>,
    pub tier: Option<String>,
    pub mode: Mode,
    pub answer: String,
    pub boundaries: Vec<String>,
    pub support: Vec<String>,
    pub retrieved: Vec<Passage>,
}

impl Claims {
    pub fn trace(&self, route: Option<RouteId>, question: &str, passages: usize) -> Trace {
        let known = self.get(route);
        let search = |route: &crate::Route| {
            self.library.search(&format!("{question} {}", route.id), passages)
        };
        Trace {
            route: known.map(|route| route.id.clone()),
            disposition: known.map(|route| route.disposition),
            tier: known.map(|route| route.tier.clone()),
            mode: self.mode(route),
            answer: self.answer(route).into(),
            boundaries: known
                .iter()
                .flat_map(|route| &route.boundaries)
                .map(|one| one.claim.clone())
                .collect(),
            support: known.map(|route| route.support.clone()).unwrap_or_default(),
            retrieved: known.filter(|_| passages > 0).map(search).unwrap_or_default(),
        }
    }

    /// The trace as instructions for a model.
    pub fn prompt(&self, trace: &Trace) -> String {
        let mut lines = vec![match trace.mode {
            Mode::Approved => "Reply only with approved sentences, word for word. You may choose and order them.".into(),
            Mode::Checked => "Reply briefly. Claim only what the approved sentences say, and keep close to their words.".to_owned(),
        }];
        lines.extend(trace.disposition.map(|disposition| match disposition {
            Disposition::Answer => "Answer the question.".into(),
            Disposition::Correct => "Correct what the question wrongly assumes.".into(),
            Disposition::Refuse => "Decline what is asked.".into(),
        }));
        lines.extend(trace.route.iter().map(|route| format!("Topic: {route}")));
        lines.extend(
            trace
                .tier
                .iter()
                .map(|tier| format!("Strength of the evidence: {tier}. Claim nothing stronger.")),
        );
        let deeds = self
            .map
            .deeds
            .iter()
            .map(|deed| format!("Once {} has succeeded: {}", deed.operation, deed.sentence));
        let retrieved =
            trace.retrieved.iter().map(|Passage { source, text }| format!("{source}: {text}"));
        for (title, items) in [
            ("Approved sentences:", approved::sentences(&trace.answer)),
            ("Approved reports of actions:", deeds.collect()),
            ("Never claim:", trace.boundaries.clone()),
            ("Sources:", trace.support.clone()),
            ("Background, which approves nothing more:", retrieved.collect()),
        ] {
            lines.extend((!items.is_empty()).then(|| title.into()));
            lines.extend(items.iter().map(|item| format!("- {item}")));
        }
        lines.join("\n")
    }
}
