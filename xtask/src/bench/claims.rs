//! Routing a question and checking a draft against 1,000 routes, through `claims check`.
//!
//! Each question has a typo, and each draft is in its own words and passes, so nothing ends early.

use std::fs::{self, File};
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

use super::table::Target::AtMost;
use super::table::{Row, Table};
use super::{Bench, isolated, median, milliseconds, scratch};
use crate::process::Run;

const ROUTES: usize = 1_000;
/// Words that many routes have.
const SHARED_WORDS: usize = 40;
const DRAFT_BYTES: usize = 2 << 10;
const LARGER: usize = 32;

pub fn run(bench: &Bench, table: &mut Table) -> Result<()> {
    let folder = scratch()?;
    fs::write(folder.path().join("claims.toml"), map())?;
    let time = |cases: usize, bytes: usize| -> Result<f64> {
        let input = folder.path().join("cases.jsonl");
        fs::write(&input, String::from_iter((0..cases).map(|at| case(at * 7 % ROUTES, bytes))))?;
        let round = |_| {
            let mut command = isolated(&bench.lychgate, folder.path(), "");
            command.args(["claims", "check"]).current_dir(&folder).stdin(File::open(&input)?);
            let (began, lines) = (Instant::now(), command.read()?);
            let time = milliseconds(began.elapsed());
            ensure!(lines.matches(r#""verdict":"allow""#).count() == cases, "a draft did not pass");
            Ok(time)
        };
        Ok(median((0..bench.rounds).map(round).collect::<Result<Vec<_>>>()?))
    };
    let load = time(0, 0)?;
    let each = |cases: u16, bytes| {
        Ok::<_, anyhow::Error>((time(cases.into(), bytes)? - load) / f64::from(cases))
    };
    let (small, large) = (each(2_000, DRAFT_BYTES)?, each(100, DRAFT_BYTES * LARGER)?);
    table.add(Row::new("route and check 2 KiB", small, "ms").target(AtMost(1.0)));
    table.add(
        Row::new("the same for 64 KiB", large, "ms")
            .beside("32 of 2 KiB", small * LARGER as f64)
            .target(AtMost(1.25)),
    );
    table.add(Row::new("load the map", load, "ms"));
    Ok(())
}

fn map() -> String {
    let route = |at| {
        let [a, b, c, d, e, f] = words(at);
        format!(
            "[[route]]\nid = '{a}'\ndisposition = 'answer'\ntier = 'live'\n\
             questions = ['Does it have {a} {b}?', 'How good is the {c} {e}?', 'Can we use {a} for {f}?']\n\
             answer = 'The {a} {b} works with {c} {e} in 91% of cases. It has no {d} {f}, so please check the result.'\n\
             boundary = [{{ claim = 'It has {d} {f}.', phrases = ['perfect {a}', 'never {c}'] }}, {{ claim = 'The {b} is flawless.' }}]\n"
        )
    };
    let head = "fallback = 'Ask us.'\nmode = 'checked'\ntier = [{ name = 'live' }, { name = 'audited', phrases = ['independently audited'] }]\n";
    [head.to_owned()].into_iter().chain((0..ROUTES).map(route)).collect()
}

fn case(route: usize, bytes: usize) -> String {
    let [a, b, c, d, e, f] = words(route);
    let said = format!(
        "In 91% of cases, our {a} {b} works with your **{c}** {e}. We don’t offer {d} {f} today, I'm afraid, so check the paperwork.\n\n"
    );
    let question = format!("Our auditors wondered whether the {a}x handles {b} and {e} properly?");
    format!(
        "{}\n",
        json!({ "question": question, "draft": said.repeat(bytes.div_ceil(said.len())) })
    )
}

/// Four made-up words of its own, and two that it shares.
fn words(route: usize) -> [String; 6] {
    let word = |number: usize| {
        let syllables = ["ba", "ko", "mi", "du", "fe", "lo", "ra", "tu", "vi", "zo"];
        let digits = (0..4).map(|place| (number * 37 + 11) / 10_usize.pow(place) % 10);
        digits.filter_map(|digit| syllables.get(digit).copied()).chain(["k"]).collect()
    };
    let (own, shared) = (SHARED_WORDS + 4 * route, route % (SHARED_WORDS / 2));
    [own, own + 1, own + 2, own + 3, shared, SHARED_WORDS - 1 - shared].map(word)
}
