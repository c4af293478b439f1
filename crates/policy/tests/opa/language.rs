//! Generated and written policies, for the language's constructs and for the rule index.

use fastrand::Rng;
use lychgate_policy::Input;
use serde_json::{Value, json};

use crate::oracle::Oracle;
use crate::{common, operands, pick, rng, scaled};

const LIBRARY: &str = "package library
limit := 1
first := input.action.args.a
twice(x) := x * 2
names contains name if some name, _ in input.action.args
nested.deep.value := input.action.args.b";

/// Each `<name>` is replaced by one of its forms. The first two forms of a name end the descent.
const GRAMMAR: &[(&str, &[&str])] = &[
    (
        "field",
        &[
            "args.a",
            "input.action.args.b",
            "args.c",
            "args.a.a",
            "args.b[0]",
            "args.missing",
            "args[<field>]",
        ],
    ),
    (
        "constant",
        &["1", "\"a\"", "0", "2", "\"b\"", "null", "false", "1.5", "[1]", "{\"a\": 1}", "{1, 2}"],
    ),
    (
        "ref",
        &[
            "<field>",
            "<field>",
            "<field>",
            "single",
            "pick(<value>)",
            "members",
            "members[<value>]",
            "table",
            "table[<value>]",
            "data.lists.numbers",
            "data.limits[<field>]",
            "data.library.first",
            "lib.twice(<field>)",
            "lib.names",
            "data.library.nested",
            "object.get(args, \"a\", <value>)",
        ],
    ),
    (
        "value",
        &[
            "<field>",
            "<field>",
            "<ref>",
            "<ref>",
            "same(<constant>)",
            "same(count(<ref>))",
            "same(<ref> + 1)",
            "same(<ref> == <value>)",
            "same([<value>, <value>])",
            "same({<value>})",
            "same({\"a\": <value>})",
            "same(lower(<ref>))",
            "same(<value> in <ref>)",
            "same([e | some e in <ref>; <test e>])",
            "same({e | e := <ref>[_]})",
            "same({k: 1 | some k, _ in <ref>})",
            "same({e: k | some k, e in <ref>})",
        ],
    ),
    ("order", &["<", ">=", "<=", ">", "!=", "=="]),
    (
        "test",
        &[
            "<ref>",
            "<ref> == <constant>",
            "<ref> <order> <value>",
            "<ref> <order> 1",
            "<value> in <ref>",
            "<ref> in {1, \"a\"}",
            "startswith(<ref>, \"a\")",
            "is_string(<value>)",
            "count(<ref>) > 0",
            "count(<ref>) == 1",
            "check(<value>)",
            "<ref> = <value>",
            "[<field>, 1] == <ref>",
            "0, <value> in <ref>",
            "gt(<field>, <value>)",
            "count(<ref>, 1)",
            "flag",
        ],
    ),
    (
        "test e",
        &[
            "e",
            "e == 1",
            "e != <value>",
            "not e == \"a\"",
            "is_number(e); e > 0",
            "check(e)",
            "not check(e)",
            "e.a",
            "abs(e) == 1",
            "<test>; e",
        ],
    ),
    (
        "statement",
        &[
            "<test>",
            "not <test>",
            "<test>",
            "not <test>",
            "every e in <ref> { <test e> }",
            "every k, e in <ref> { k != 1; <test e> }",
            "<ref>[_] == <value>",
            "<ref>[i] == <ref>[i]",
            "<test> with input.action.args.a as <value>",
            "not <test> with input.action.args as {\"a\": 1}",
            "<test> with data.limits as {\"a\": 7}",
            "<surface>",
        ],
    ),
    (
        "binding",
        &[
            "x := <value>",
            "some x in <ref>",
            "x := <ref>[_]",
            "some x, _ in <ref>",
            "some x; <ref>[x]",
            "[x, _] := <ref>",
            "{\"a\": x} := <ref>",
            "x != 2; x = <value>",
            "[1, x] = [<field>, <value>]",
            "some [_, x] in <ref>",
            "walk(<ref>, [_, x])",
            "y := <value>; <statement>; x := same([y, <value>])",
            "some y in <ref>; <test>; x := same(y)",
            "<ref>[y][x]",
            "y := <ref>; z := y; x := abs(z); w := <field>",
            "y = x; <statement>; count(<ref>, x)",
            "some y in <ref>; some x in <ref>; y != x",
        ],
    ),
    (
        "body",
        &[
            "<binding>",
            "<statement>; <binding>",
            "<binding>; <statement>",
            "<surface>; <binding>",
            "<statement>; <binding>; <statement>",
        ],
    ),
    (
        "surface",
        &[
            "input.action.operation == \"op\"",
            "\"other\" == action.operation",
            "action.target in {\"t\", \"v\"}",
            "action.operation in [\"other\"]",
            "action.kind == \"mcp\"",
            "action.target != \"t\"",
            "not action.operation == \"op\"",
            "action.operation in data.tools[action.target]",
            "startswith(action.operation, \"ot\")",
            "is_op",
            "not is_op",
            "abs(action.target) == 1",
        ],
    ),
    (
        "rule",
        &[
            "allow contains \"a\" if { <statement> }",
            "deny contains sprintf(\"%v\", [[x]]) if { <body> }",
            "ask contains sprintf(\"%v\", [[x]]) if { <body> }",
            "deny contains \"d\" if { <surface>; <statement> }",
            "conflict contains \"c\" if { <statement>; <surface> }",
            "allow contains \"b\" if { <body> }",
            "ask contains \"e\" if { <surface>; <surface>; <statement>; <statement> }",
        ],
    ),
];

/// Helpers, each with its possible definitions. They use only the input, so none is recursive.
const HELPERS: &[&[&str]] = &[
    &["same(x) := x"],
    &["is_op if input.action.operation == \"op\""],
    &[
        "flag if <field>",
        "default flag := false\nflag if <field> == 1\nflag if <field> == \"a\"",
        "flag if { some e in <field>; abs(e) == 1 }",
    ],
    &[
        "single := <field>",
        "default single := 1\nsingle := <field>",
        "single := <field>\nsingle := <field>",
        "single := <field> if <field> == 1 else := <field> if <field> else := 2",
        "single := e if some e in <field>",
        "single := <field> if action.operation == \"other\" else := <field>",
    ],
    &[
        "pick(x) := x.a",
        "pick([x, _]) := x\npick({\"a\": x}) := x",
        "pick(1) := \"a\"\npick(x) := x if is_string(x)",
        "default pick(_) := 0\npick(x) := x + 1 if is_number(x)",
        "pick(x) := 1 if x > 0 else := x if is_number(x) else := <field>",
        "pick(x) := e if some e in x",
    ],
    &[
        "check(x) if x == 1",
        "check(x) if is_string(x)\ncheck(x) if x == <field>",
        "check(x) := x != <field>",
        "check(x) if { every e in x { e == 1 } }",
    ],
    &[
        "members contains e if some e in <field>\nallow contains \"m\" if 9 in members",
        "members := {<field>, 1}",
    ],
    &[
        "table[k] := e if some k, e in <field>",
        "table[e] := k if some k, e in <field>",
        "table.a := <field>\ntable.b.c := <field>",
        "table[e] contains k if some k, e in <field>",
        "table[k].a := e if some k, e in <field>\ntable.a.b := 1",
    ],
];

fn data() -> Value {
    json!({"lists": {"numbers": [1, 2]}, "limits": {"a": 1, "b": [1]}, "tools": {"t": ["op"]}, "codes": {"1": "one"}})
}

fn expand(text: &str, depth: u8, rng: &mut Rng) -> String {
    let found = GRAMMAR
        .iter()
        .filter_map(|(name, forms)| Some((text.find(&format!("<{name}>"))?, name, forms)));
    let Some((start, name, forms)) = found.min() else { return text.to_owned() };
    let form = pick(rng, if depth > 4 { &forms[..2] } else { forms });
    let middle = expand(form, depth + 1, rng);
    format!("{}{middle}{}", &text[..start], expand(&text[start + name.len() + 2..], depth, rng))
}

fn arguments(rng: &mut Rng) -> Value {
    let names: Vec<&str> = ["a", "b", "c"].into_iter().filter(|_| rng.u8(..8) > 0).collect();
    names
        .into_iter()
        .map(|name| (name, operands::generate(pick(rng, &["any", "any", "array"]), rng)))
        .collect()
}

/// Compares on several inputs, and returns how many fired a rule.
fn exercise(oracle: &mut Oracle, count: u64, rng: &mut Rng) -> usize {
    let fires = |_: &u64| {
        let args = arguments(rng);
        let (target, operation) = (pick(rng, &["t", "t", "u"]), pick(rng, &["op", "op", "other"]));
        let answer = oracle.compare(&Input { target, operation, ..common::input(&args) });
        answer.is_some_and(|answer| answer != Default::default())
    };
    (0..count).filter(fires).count()
}

#[test]
fn generated_policies_agree() {
    let (mut rng, mut oracle) = (rng(), Oracle::start(data(), LIBRARY));
    oracle.allows_ill_typed = true;
    let (count, mut fired) = (scaled(300), 0);
    for _ in 0..count {
        let mut parts =
            vec!["import input.action\nimport input.action.args\nimport data.library as lib"];
        parts.extend(HELPERS.iter().map(|forms| pick(&mut rng, forms)));
        parts.extend(vec!["<rule>"; rng.usize(1..3)]);
        if oracle.load(&expand(&parts.join("\n"), 0, &mut rng)) {
            fired += exercise(&mut oracle, 12, &mut rng) as u64;
        }
    }
    oracle.assert_agreed();
    assert!(fired > count / 2, "only {fired} cases fired a rule");
}

#[test]
fn unusually_spelt_literals_agree() {
    let mut oracle = Oracle::start(data(), LIBRARY);
    let sources = [
        ("", "#"),
        ("n := #", "n"),
        ("default n := #\nn := 2 if a == 2", "n"),
        ("ns := {\"k\": #}", "ns.k"),
        ("f(_) := #", "f(a)"),
        ("ns contains # if a", "max(ns)"),
    ];
    let uses = [
        "allow contains sprintf(\"%d\", [a]) if a <= @\nask contains json.marshal(a) if a > @",
        "allow contains \"r\" if a < @\nask contains \"r\" if @ <= a",
        "allow contains json.marshal(a) if a in [@]",
        "allow contains json.marshal(x) if { x := a; x = @ }",
        "allow contains sprintf(\"%v %5v %+05v\", [@, a, @])",
        "allow contains sprintf(\"%d\", [max([a, @])])",
        "allow contains json.marshal([a * @, a + @, @ - a, @ / 1])",
        "allow contains json.marshal({a, @} - {0})",
    ];
    for literal in ["5.0", "50.0", "100.00", "1e6", "1e1", "1.50"] {
        for ((rules, value), usage) in sources.iter().flat_map(|s| uses.map(|usage| (s, usage))) {
            let rules = format!("a := input.action.args.a\n{rules}\n{}", usage.replace('@', value));
            assert!(oracle.load(&rules.replace('#', literal)), "{rules}");
            for a in json!([1, 1.5, 5, 10, 50, 100, 1_000_000]).as_array().unwrap() {
                oracle.compare(&common::input(&json!({ "a": a })));
            }
        }
    }
    oracle.assert_agreed();
}

#[test]
fn written_policies_agree() {
    let (mut rng, mut oracle) = (rng(), Oracle::start(data(), LIBRARY));
    for rules in include_str!("../data/constructs.txt").split("\n\n") {
        let must_fire = !rules.starts_with("# may be refused");
        let fired = oracle.load(rules) && exercise(&mut oracle, scaled(40), &mut rng) > 0;
        if must_fire && !fired {
            oracle.note(format!("never fired:\n{rules}"));
        }
    }
    oracle.assert_agreed();
}
