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
    ("folding letters", "regex.match", 200),
    ("document", "yaml.unmarshal", 1000),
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

/// A random text seldom comes near a long glob, so each of these meets every short one.
#[test]
fn long_globs_agree() {
    let (mut rng, mut oracle) = (rng(), Oracle::start(json!({}), LIBRARY));
    let rule = "allow contains t if { [g, d, ts] := input.action.args; some t in ts; glob.match(g, d, t) }";
    assert!(oracle.load(rule));
    let one = "package lychgate\nallow contains \"r\" if { a := input.action.args; glob.match(a[0], a[1], a[2]) }";
    let one = common::load(&[("p.rego", one)], &json!({})).unwrap().select("adapter", "t", "op");
    let mut texts = vec![String::new()];
    for shorter in 0..341 {
        let longer = ["a", "b", "/", "é"].map(|last| format!("{}{last}", texts[shorter]));
        texts.extend(longer);
    }
    let mut matched = 0;
    for generator in (0..scaled(50)).flat_map(|_| ["ending", "ending", "classes"]) {
        let [glob, delimiters] = [generator, "delimiters"].map(|g| operands::generate(g, &mut rng));
        let answers =
            |text: &&String| one.evaluate(&common::input(&json!([glob, delimiters, text]))).is_ok();
        // An answer has at most 256 reasons.
        for some in texts.iter().filter(answers).collect::<Vec<_>>().chunks(256) {
            let answer = oracle.compare(&common::input(&json!([glob, delimiters, some])));
            matched += answer.unwrap().allow.len();
        }
    }
    oracle.assert_agreed();
    assert!(matched > 0);
}

/// The `regex` crate has a later Unicode than Go, so this tries each character of the first planes.
#[test]
fn unicode_classes_agree() {
    let mut oracle = Oracle::start(json!({}), LIBRARY);
    let doubtful = ['\u{a7cb}', '\u{a7dc}', '\u{1171e}'];
    let text: String = ('\0'..'\u{20000}').filter(|c| !doubtful.contains(c)).collect();
    let classes = "Any L Lu Ll Lt Lm Lo M Mn Mc Me N Nd Nl No P Pc Pd Ps Pe Pi Pf Po S Sm Sc Sk So Z \
        Zs Zl Zp Cc Cf Co Arabic Armenian Bengali Cyrillic Devanagari Georgian Greek Han Hangul \
        Hebrew Hiragana Katakana Latin Tamil Thai";
    let folded = ["L", "N", "Nd", "P", "Z"].map(|class| ("(?i)", class));
    let args = json!(text);
    for (flags, class) in classes.split_whitespace().map(|class| ("", class)).chain(folded) {
        let runs = format!("regex.find_n(`{flags}\\p{{{class}}}+`, input.action.args, -1)");
        assert!(
            oracle.load(&format!("allow contains json.marshal([count(r) | some r in {runs}])"))
        );
        assert!(oracle.compare(&common::input(&args)).is_some(), "{class}");
    }
    oracle.assert_agreed();
}
