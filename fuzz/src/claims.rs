//! No text gets an unapproved claim released, and each compilation of a map reads text alike.

use std::sync::LazyLock;

use lychgate_claims::{Claims, Map, Mode, RouteId, Sources, without_reasoning};

const MAP: &str = include_str!("../../examples/assistant/claims.toml");
/// It is a boundary of the route `hipaa`.
const CROSSING: &str = "Quillhaven is HIPAA compliant.";
/// A valid map may have thousands, but more would only slow the search.
const ROUTES_MAX: usize = 8;

static EXAMPLE: LazyLock<[Claims; 2]> =
    LazyLock::new(|| twice(toml::from_str(MAP).unwrap(), &Sources::new()));

/// The first line is a question, and the rest is a draft. After a `===` line may come a map to
/// use in place of the example's, and after another its source, `a.md`.
pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let mut parts = text.splitn(3, "\n===\n");
    let (question, draft) = parts.next().and_then(|it| it.split_once('\n')).unwrap_or_default();
    let said = without_reasoning(draft);
    assert_eq!(without_reasoning(&format!("<think>{CROSSING}</think>{draft}")), said);
    assert!(is_within(said.chars(), draft.chars()));

    let Some(map) = parts.next() else {
        let [claims, _] = &*EXAMPLE;
        let hipaa = claims.route_named("hipaa");
        for text in [format!("{CROSSING}\n\n{said}"), format!("{said}\n\n{CROSSING}")] {
            assert!(claims.check(hipaa, Mode::Checked, question, &text).is_err(), "{text:?}");
        }
        return answer(&EXAMPLE, question, &said);
    };
    let map = toml::from_str::<Map>(map).ok();
    let Some(map) = map.filter(|map| map.routes.len() <= ROUTES_MAX && map.validate().is_ok())
    else {
        return false;
    };
    let pair = twice(map, &[("a.md".into(), parts.next().unwrap_or_default().into())].into());
    let [claims, twin] = &pair;
    assert_eq!(claims.warnings(), twin.warnings());
    for route in (0..claims.map().routes.len()).map(Some).chain([None]) {
        let own = claims.check(route, Mode::Approved, "", claims.answer(route));
        assert!(own.is_ok(), "an approved answer cannot be given: {:?}", claims.answer(route));
        for example in claims.get(route).iter().flat_map(|route| &route.questions) {
            assert!(claims.route(example).is_none_or(|found| Some(found) == route), "{example:?}");
        }
    }
    answer(&pair, question, &said)
}

/// Each has its own order for hash tables, as a gate and a verifier do.
fn twice(map: Map, sources: &Sources) -> [Claims; 2] {
    [map.clone(), map].map(|map| Claims::new(map.into(), sources))
}

/// Gives whether the draft would be released.
fn answer([claims, twin]: &[Claims; 2], question: &str, draft: &str) -> bool {
    let routed = claims.route(question);
    assert_eq!(twin.route(question), routed);
    let trace = claims.trace(routed, question, 3);
    assert_eq!(twin.prompt(&twin.trace(routed, question, 3)), claims.prompt(&trace));

    // Most questions have no route, and the fallback takes no draft but an approved one.
    let route = routed.or(Some(0).filter(|_| !claims.map().routes.is_empty()));
    let checked = claims.check(route, Mode::Checked, question, draft);
    assert_eq!(twin.check(route, Mode::Checked, question, draft), checked);
    if let Ok(passed) = claims.check(route, Mode::Approved, question, draft) {
        assert_eq!(checked.as_ref(), Ok(&passed));
        has_only_approved_text(claims, route, draft);
    } else if let Ok(passed) = &checked {
        let hides = |c: char| {
            (c.is_control() && !c.is_whitespace()) || ('\u{202a}'..='\u{202e}').contains(&c)
        };
        assert!(!passed.is_approved && !draft.contains(hides));
    }
    checked.is_ok()
}

/// But for spacing and quotation marks, it has no character more often than the approved text does.
fn has_only_approved_text(claims: &Claims, route: Option<RouteId>, draft: &str) {
    let sorted = |text: &str| {
        let seen = text.chars().filter(|c| !c.is_whitespace() && !"'‘’\"“”".contains(*c));
        let mut all = Vec::from_iter(seen);
        all.sort_unstable();
        all.into_iter()
    };
    let deeds = claims.map().deeds.iter().map(|deed| deed.sentence.as_str());
    let approved = String::from_iter(deeds.chain([claims.answer(route), claims.answer(None)]));
    assert!(is_within(sorted(draft), sorted(&approved)), "{draft:?}");
}

fn is_within(mut part: impl Iterator<Item = char>, mut whole: impl Iterator<Item = char>) -> bool {
    part.all(|wanted| whole.any(|c| c == wanted))
}
