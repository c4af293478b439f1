//! The report, for a terminal.

use lychgate_core::Visible;
use lychgate_verify::Finding;

use super::report::{Report, word};
use crate::show::decision::field;

pub fn print(report: &Report) {
    out!("Conformance of {}", Visible(report.title()));
    report.facts().into_iter().for_each(|(name, text)| field(name, text));
    for condition in &report.conditions {
        out!("\n{}. {}: {}", condition.number, condition.claim, word(condition.result));
        for check in &condition.checks {
            let mark = match check.result {
                Finding::Supported => "ok",
                Finding::Defeated => "DEFEATED",
                Finding::NotEstablished => "MISSING",
            };
            out!("  {mark:<9}{}: {}", check.name, Visible(&check.sentence()));
        }
    }
    out!("\nOutside the gate");
    for exclusion in &report.exclusions {
        out!("  - {}\n    basis: {}", Visible(&exclusion.what), Visible(&exclusion.basis));
    }
    out!("\nBorderline effects");
    for effect in &report.borderline {
        out!("  {}: {}. {}", effect.effect, effect.ruling, effect.basis);
    }
    out!("\n{}: {}", word(report.result), report.summary());
}
