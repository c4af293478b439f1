//! Strings that stand for something: versions, networks and sizes.

use std::net::IpAddr;

use ipnet::IpNet;
use regorus::Value;
use semver::Version;

use super::{Args, Builtin, metered};
use crate::error::Outcome;
use crate::meter;
use crate::number::{self, Decimal};
use crate::value::{BOOLEAN, Kinds, NUMBER, STRING};

const TWO: &[Kinds] = &[STRING, STRING];
const NOT_A_NETWORK: &str = "not an address, or a network in CIDR notation";

pub(super) const TABLE: &[Builtin] = &[
    metered("semver.is_valid", &[STRING], BOOLEAN, |a| match version(a.text(0)?) {
        Ok(_) => Ok(true.into()),
        Err(cause) if resembles_version(a.text(0)?) => Err(cause),
        Err(_) => Ok(false.into()),
    }),
    metered("semver.compare", TWO, NUMBER, |a| {
        Ok((version(a.text(0)?)?.cmp_precedence(&version(a.text(1)?)?) as i64).into())
    }),
    metered("net.cidr_contains", TWO, BOOLEAN, |a| {
        let (outer, inner) = (network(a.text(0)?)?, a.text(1)?);
        Ok(match inner.parse::<IpAddr>() {
            Ok(address) => outer.contains(&address.to_canonical()),
            Err(_) => outer.contains(&network(inner)?),
        }
        .into())
    }),
    metered("net.cidr_intersects", TWO, BOOLEAN, |a| {
        let (left, right) = (network(a.text(0)?)?, network(a.text(1)?)?);
        Ok((left.contains(&right) || right.contains(&left)).into())
    }),
    metered("net.cidr_is_valid", &[STRING], BOOLEAN, |a| {
        Ok(parse_network(a.text(0)?).is_some().into())
    }),
    metered("units.parse", &[STRING], NUMBER, |a| size(a, false)),
    metered("units.parse_bytes", &[STRING], NUMBER, |a| size(a, true)),
];

/// A strict version, with an optional `v`, whose numbers all fit OPA's integers.
fn version(text: &str) -> Outcome<Version> {
    let fits = text.split(|c: char| !c.is_ascii_digit()).all(|digits| digits.len() < 19);
    let parsed = Version::parse(text.strip_prefix('v').unwrap_or(text)).ok().filter(|_| fits);
    // OPA takes the `-1` of `1.0.0-a.-1` for a number.
    let signed = |version: &Version| version.pre.split('.').any(|part| part.starts_with('-'));
    parsed.filter(|version| !signed(version)).ok_or_else(|| "not a strict semantic version".into())
}

/// Three numbers, which OPA may accept in forms that the standard forbids, such as `01.0.0`.
fn resembles_version(text: &str) -> bool {
    let core = text.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
    core.split('.').count() == 3
        && core.split('.').all(|n| !n.is_empty() && n.bytes().all(|b| b.is_ascii_digit()))
}

fn parse_network(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/').filter(|(_, length)| !length.starts_with('+'))?;
    IpNet::new(address.parse().ok()?, length.parse().ok()?).ok()
}

fn network(text: &str) -> Outcome<IpNet> {
    let network = parse_network(text).ok_or(NOT_A_NETWORK)?.trunc();
    // Go treats part of such a network as IPv4, and not consistently.
    if [network.network(), network.broadcast()].iter().any(|end| *end != end.to_canonical()) {
        return Err("write an IPv4 network in IPv4 notation".into());
    }
    Ok(network)
}

/// `10KiB` and `1.5G`. A size in bytes is rounded down.
fn size(args: Args<'_>, in_bytes: bool) -> Outcome<Value> {
    let text = args.text(0)?;
    let amount = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = text.strip_prefix(amount).unwrap_or_default();
    let lower = unit.to_ascii_lowercase();
    let prefix = lower.strip_suffix('b').filter(|p| in_bytes && !p.is_empty()).unwrap_or(&lower);
    let (letter, base) =
        prefix.strip_suffix('i').filter(|l| !l.is_empty()).map_or((prefix, 1000), |l| (l, 1024));
    let power = (0..).zip(["", "k", "m", "g", "t", "p", "e"]).find(|(_, own)| *own == letter);
    let (Some((power, _)), true) = (power, amount.bytes().all(|b| b.is_ascii_digit() || b == b'.'))
    else {
        return Err("not a number followed by a unit".into());
    };
    let (amount, factor) = (Decimal::parse(amount)?, u64::pow(base, power));
    if in_bytes {
        let product = number::Binary::of(&amount.into_value()?)?;
        let product =
            product.combine(number::Operator::Multiply, &number::Binary::of(&factor.into())?)?;
        let (numerator, denominator) = product.ratio();
        return Decimal::new(numerator / denominator, 0).into_value();
    }
    let exact = match unit {
        "m" => Decimal::new(amount.coefficient, amount.exponent - 3),
        _ => Decimal::new(amount.coefficient * factor, amount.exponent),
    };
    // OPA computes thousandths inexactly, and writes a result that is not whole to ten places.
    let padded = exact.exponent < 0 || unit == "m";
    if exact.exponent < -10 || (unit == "m" && exact.magnitude() > 4) {
        return Err("the amount has too many digits".into());
    }
    let (plain, point) = (exact.plain(), if exact.exponent < 0 { "" } else { "." });
    let value = exact.into_value()?;
    if padded {
        meter::note_spelling(&value, &format!("{plain}{point}0"));
    }
    Ok(value)
}
