//! Every admitted built-in, on operands of the right and of the wrong type.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::oracle::Oracle;
use crate::{common, operands, rng, scaled};

/// The generators of the operands, the functions that take them, and the cases for each.
const CALLS: &[(&str, &str, u64)] = &[
    ("any any", "equal neq lt lte gt gte", 40),
    ("number number", "equal lt gte plus minus mul div rem", 60),
    ("number", "abs round ceil floor", 60),
    ("numbers", "sum product max min sort", 60),
    ("small small", "numbers.range bits.and bits.or bits.xor bits.lsh bits.rsh rem", 30),
    ("small", "bits.negate", 20),
    ("small small small", "numbers.range_step", 40),
    ("numeral", "to_number", 50),
    ("number base", "format_int", 60),
    ("any", "count walk type_name json.marshal to_number", 60),
    ("any", "is_array is_boolean is_null is_number is_object is_set is_string", 20),
    ("list", "max min sort array.flatten array.reverse", 50),
    ("array array", "array.concat lt", 30),
    ("array small small", "array.slice", 50),
    ("set set", "and or minus object.subset lt", 30),
    ("sets", "union intersection", 30),
    ("object key any", "object.get", 50),
    ("object", "object.keys", 20),
    ("object keys", "object.filter object.remove", 40),
    ("object object", "object.union object.subset lt", 80),
    ("array list", "object.subset", 80),
    ("objects", "object.union_n", 50),
    ("graph keys", "graph.reachable", 40),
    ("object paths", "json.filter json.remove", 75),
    ("object patches", "json.patch", 150),
    ("text", "lower upper trim_space strings.reverse count glob.quote_meta json.marshal", 50),
    (
        "text",
        "base64.encode base64url.encode base64url.encode_no_pad hex.encode urlquery.encode",
        30,
    ),
    ("word word", "contains startswith endswith indexof indexof_n split strings.count lt", 40),
    ("word word", "trim trim_left trim_right trim_prefix trim_suffix", 40),
    ("word words", "concat strings.any_prefix_match strings.any_suffix_match", 40),
    ("words word", "strings.any_prefix_match strings.any_suffix_match", 30),
    ("word word word", "replace", 50),
    ("table word", "strings.replace_n", 60),
    ("text small small", "substring", 60),
    ("format printed", "sprintf", 400),
    ("template table", "strings.render_template", 60),
    ("regex subject", "regex.match regex.split", 300),
    ("regex", "regex.is_valid", 300),
    ("regex subject small", "regex.find_n regex.find_all_string_submatch_n", 150),
    ("subject regex expansion", "regex.replace", 200),
    ("braced word open close", "regex.template_match", 50),
    ("simple simple", "regex.globs_match", 200),
    ("glob delimiters path", "glob.match", 1500),
    ("base64", "base64.decode base64.is_valid base64url.decode", 60),
    ("hex", "hex.decode", 40),
    ("query", "urlquery.decode urlquery.decode_object", 80),
    ("table", "urlquery.encode_object", 40),
    ("json", "json.unmarshal json.is_valid", 100),
    ("any layout", "json.marshal_with_options", 80),
    ("yaml", "yaml.unmarshal yaml.is_valid", 200),
    ("any", "yaml.marshal", 100),
    ("version", "semver.is_valid", 75),
    ("version version", "semver.compare", 100),
    ("network network", "net.cidr_contains net.cidr_intersects", 100),
    ("network", "net.cidr_is_valid", 60),
    ("size", "units.parse units.parse_bytes", 75),
    ("time", "time.date time.clock time.weekday", 50),
    ("formatted", "time.format", 100),
    ("time time", "time.diff", 75),
    ("instant small small small", "time.add_date", 80),
    ("duration", "time.parse_duration_ns", 100),
    ("stamp", "time.parse_rfc3339_ns", 100),
    ("fields reading", "time.parse_ns", 300),
];

/// How the result `r` becomes a reason. A computed number may have two spellings, so it shows its bits.
const TEXT: &str = r#"sprintf("%v", [[r]])"#;
const BITS: &str = "format_int((r * 4294967296) * 4294967296, 16)";
const COMPUTED: [&str; 6] = ["plus", "mul", "div", "abs", "sum", "product"];

/// JSON has no sets, so `{"set": […]}` stands for one, up to two levels deep.
const LIBRARY: &str = "package library
inner(x) := {item | some item in x.set} if x.set else := x
operand(x) := {inner(item) | some item in x.set} if x.set else := x";

#[test]
fn the_cases_cover_the_list() {
    let covered: BTreeSet<&str> = CALLS.iter().flat_map(|call| call.1.split(' ')).collect();
    assert_eq!(covered, lychgate_policy::builtin_names().collect());
}

#[test]
fn every_builtin_agrees() {
    let (mut rng, mut oracle) = (rng(), Oracle::start(json!({}), LIBRARY));
    let mut idle = Vec::new();
    for (generators, names, count) in CALLS {
        let generators: Vec<&str> = generators.split(' ').collect();
        let operand = |n| format!("data.library.operand(input.action.args[{n}])");
        let operands = (0..generators.len()).map(operand).collect::<Vec<_>>().join(", ");
        for name in names.split(' ') {
            let shown = if COMPUTED.contains(&name) { BITS } else { TEXT };
            assert!(oracle.load(&format!("allow contains {shown} if {name}({operands}, r)")));
            let mut answers = BTreeSet::new();
            for _ in 0..scaled(*count) {
                let mut generate = |generator: &&str| {
                    let generator = if rng.u8(..40) == 0 { "any" } else { generator };
                    operands::generate(generator, &mut rng)
                };
                let args = Value::from_iter(generators.iter().map(&mut generate));
                answers.extend(
                    oracle.compare(&common::input(&args)).into_iter().flat_map(|a| a.allow),
                );
            }
            if answers.is_empty() {
                idle.push(name);
            }
        }
    }
    oracle.assert_agreed();
    assert!(idle.is_empty(), "these gave only faults: {idle:?}");
}
