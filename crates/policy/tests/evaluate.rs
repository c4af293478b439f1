//! Answers, faults, the index and the limits.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod common;

use std::collections::{BTreeMap, BTreeSet};

use lychgate_policy::{Answer, Fault, Input, Policy, Rules};
use serde_json::{Value, json};

fn policy(rules: &str) -> Policy {
    let source = format!("package lychgate\nimport input.action.args\n{rules}");
    common::load(&[("policy/main.rego", &source)], &json!({"hosts": ["a.example"]})).unwrap()
}

fn run(rules: &str, args: &Value) -> Result<Answer, Fault> {
    common::evaluate(&policy(rules), &common::input(args))
}

fn select(rules: &str, operation: &str) -> Rules {
    policy(rules).select("adapter", "t", operation)
}

/// A body, then as JSON an `a` that it allows, the nearest that it does not, and one that faults.
const NEIGHBOURS: &[(&str, &str, &str, &str)] = &[
    ("args.a <= 5000", "5000", "5001", "null"),
    ("lte(args.a, 5000)", "4999.99", "5000.01", "\"1\""),
    ("[args.a] < [5]", "4", "5", "false"),
    ("every n in args.a { n < 5 }", "[4]", "[4, 5]", "[4, null]"),
    ("count([n | some n in args.a; n > 5]) == 0", "[5]", "[6]", "[true]"),
    ("some n in args.a; abs(n) == 1", "[2, -1]", "\"1\"", "[1, \"1\"]"),
    ("args.a + 0.2 <= 0.3", "0.1", "0.10000000000000002", "\"0.1\""),
    ("1 / args.a > 0.3333333333333333", "3", "4", "0"),
    ("args.a % 2 == 1", "9007199254740993", "9007199254740992", "1.5"),
    ("args.a < 100.0", "99", "100", "1"),
    ("not startswith(args.a.path, \"/etc\")", "{\"path\": \"/w\"}", "{}", "{\"path\": 1}"),
    ("not lower(args.a.host) in data.hosts", "{\"host\": \"b\"}", "{}", "{\"host\": []}"),
    ("regex.match(`^\\w+$`, args.a)", "\"e\"", "\"é\"", "1"),
    ("glob.match(\"w/*\", [\"/\"], args.a)", "\"w/é\"", "\"w/a/b\"", "null"),
    ("glob.match(\"{src/**,*.md}\", [\"/\"], args.a)", "\"src/a/b\"", "\"a/b.md\"", "1"),
    ("glob.match(\"a?c\", [], args.a)", "\"abc\"", "\"ac\"", "\"aéc\""),
    (
        "net.cidr_contains(\"10.0.0.0/8\", args.a)",
        "\"::ffff:10.0.0.1\"",
        "\"11.0.0.0\"",
        "\"010.0.0.1\"",
    ),
    ("sum(args.a) <= 10", "[4, 6]", "[4, 7]", "[9223372036854775807, 1]"),
    (
        "{k: v | some [k, v] in args.a}.x == 1",
        "[[\"x\", 1]]",
        "[[\"x\", 2]]",
        "[[\"x\", 1], [\"x\", 2]]",
    ),
];

#[test]
fn each_allow_has_a_denial_and_a_fault_beside_it() {
    for (body, allowed, denied, faulty) in NEIGHBOURS {
        // Directly, and through the interpreter.
        let direct = format!("allow contains \"r\" if {{ {body} }}");
        for rules in [direct, format!("h if {{ {body} }}\nallow contains \"r\" if h")] {
            let result =
                |a: &str| run(&rules, &json!({"a": serde_json::from_str::<Value>(a).unwrap()}));
            assert_eq!(result(allowed).unwrap().allow, ["r"], "{rules}");
            assert_eq!(result(denied).unwrap(), Answer::default(), "{rules}");
            assert!(
                result(faulty).unwrap_err().message.starts_with("policy/main.rego:3: "),
                "{rules}"
            );
        }
    }
}

#[test]
fn a_fault_names_the_line_and_not_the_input() {
    let rules = "small(x) if {\n\tx <= 5\n}\nallow contains \"r\" if small(args.a)";
    let fault = run(rules, &json!({"a": "secret"})).unwrap_err();
    assert_eq!(fault.to_string(), "policy/main.rego:4: lte: cannot order string and number");
    let rules = "f(xs) := x if some x in xs\nallow contains f(args.a)";
    let fault = run(rules, &json!({"a": ["secret", "other"]})).unwrap_err();
    assert_eq!(
        fault.to_string(),
        "policy/main.rego:4: a rule or function has two different values"
    );
}

#[test]
fn reasons_are_sorted_unique_bounded_strings() {
    let reasons = |args| run("ask contains r if some r in args", &args);
    let answer = reasons(json!(["b", "a", "b"])).unwrap();
    assert_eq!(serde_json::to_string(&answer).unwrap(), r#"{"ask":["a","b"]}"#);
    assert!(reasons(json!(["a", 1])).is_err());
    assert!(reasons((0..256).map(|n| n.to_string()).collect()).is_ok());
    assert!(reasons((0..257).map(|n| n.to_string()).collect()).is_err());
    assert!(reasons(json!(["x".repeat(65_536)])).is_ok());
    assert!(reasons(json!(["x".repeat(65_537)])).is_err());
}

#[test]
fn the_policy_sees_the_serialised_input() {
    let (args, state) = (json!({"a": 1}), json!({"s": [2]}));
    let labels = BTreeSet::from(["private".to_owned()]);
    let attributes = BTreeMap::from([("customer".to_owned(), "c".to_owned())]);
    let input = Input {
        labels: &labels,
        attributes: &attributes,
        state: Some(&state),
        ..common::input(&args)
    };
    let document = serde_json::to_value(input).unwrap();
    assert_eq!(document["origins"], json!({}));
    let paths = "/action /action/args /action/args/a /action/harm /action/kind /action/operation /action/target \
        /actor /actor/id /run /run/labels /run/attributes /run/attributes/customer /state /state/s /origins /time";
    for path in paths.split_whitespace().chain([""]) {
        let policy =
            policy(&format!("allow contains json.marshal(input{})", path.replace('/', ".")));
        let expected = document.pointer(path).unwrap().to_string();
        assert_eq!(common::evaluate(&policy, &input).unwrap().allow, [expected]);
    }
}

#[test]
fn the_index_drops_a_rule_only_if_it_cannot_raise_an_error() {
    let args = json!({"a": "text"});
    let other = "input.action.operation == \"other\"";
    assert!(run(&format!("deny contains \"r\" if {{ {other}; abs(args.a) }}"), &args).is_ok());
    assert!(run(&format!("deny contains \"r\" if {{ abs(args.a); {other} }}"), &args).is_err());
}

#[test]
fn the_interpreter_keeps_the_order_of_steps() {
    let rules =
        "h := args.a\ndeny contains \"r\" if { x := h; y := x; z := abs(y); w := args.missing }";
    assert!(run(rules, &json!({"a": 1})).is_ok());
    assert!(run(rules, &json!({"a": "text"})).is_err());
}

#[test]
fn rules_answer_only_for_their_own_surface() {
    assert!(select("allow contains \"r\"", "other").evaluate(&common::input(&json!({}))).is_err());
}

#[test]
fn only_rules_that_can_see_the_time_read_it() {
    let rules =
        "late if input.time > 5\ndeny contains \"r\" if { input.action.operation == \"op\"; late }";
    assert!(select(rules, "op").reads_time());
    assert!(!select(rules, "other").reads_time());
    assert!(select("deny contains \"r\" if input[args.a]", "op").reads_time());
    assert!(select("deny contains \"r\" if input.time", "op").reads_time());
    assert!(!select("deny contains \"r\" if args.time", "op").reads_time());
}

#[test]
fn helpers_can_nest_ten_deep() {
    for (helper, last) in [
        ("h# := @ + 1", "h10 := args.a"),
        ("h# contains x + 1 if some x in @", "h10 contains args.a"),
    ] {
        let link =
            |n: u8| helper.replace('#', &n.to_string()).replace('@', &format!("h{}", n + 1)) + "\n";
        let rules = (1..10).map(link).collect::<String>() + last + "\nallow contains \"r\" if h1";
        assert_eq!(run(&rules, &json!({"a": 1})).unwrap().allow, ["r"]);
    }
}

#[test]
fn deeper_helpers_fault_without_overflowing_the_stack() {
    let link = |n: u8| format!("f{n}(x) := [y | y := f{}(x)]\n", n + 1);
    let rules =
        (0..29).map(link).collect::<String>() + "f29(x) := x\nallow contains \"r\" if f0(args)";
    assert!(run(&rules, &json!({})).unwrap_err().message.contains("too deeply"));
}

#[test]
fn a_walk_over_a_large_array_works() {
    let args = (0..100_000).collect();
    let answer = run("deny contains \"r\" if { walk(args, [_, v]); v == 99999 }", &args);
    assert_eq!(answer.unwrap().deny, ["r"]);
}

#[test]
fn a_runaway_loop_stops_and_leaves_no_trace() {
    let rules = select("deny contains \"r\" if { some _ in args; some b in args; not b }", "op");
    let small = json!([false]);
    assert!(rules.evaluate(&common::input(&small)).is_ok());
    let fault = rules.evaluate(&common::input(&(0..5000).collect())).unwrap_err();
    assert_eq!(fault.message, "policy/main.rego:3: the policy took too many steps on this input");
    assert_eq!(rules.evaluate(&common::input(&small)).unwrap().deny, ["r"]);
}

#[test]
fn no_builtin_allocates_without_bound() {
    let args = json!({"n": 1_000_000_000_000_u64, "s": "a".repeat(1 << 20)});
    for call in [
        "numbers.range(1, args.n)",
        "replace(args.s, \"a\", args.s)",
        "regex.replace(args.s, \"a\", args.s)",
        "strings.replace_n({\"a\": args.s}, args.s)",
        "concat(args.s, split(substring(args.s, 0, 9999), \"\"))",
        "json.marshal_with_options(numbers.range(1, 9999), {\"indent\": args.s})",
        "sprintf(\"%999999999999d\", [args.n])",
        "bits.lsh(1, args.n)",
        "regex.match(args.s, args.s)",
    ] {
        assert!(run(&format!("allow contains \"r\" if {call}"), &args).is_err(), "{call}");
    }
    let doubling: String = (0..60).map(|n| format!("v{} := [v{n}, v{n}]\n", n + 1)).collect();
    assert!(run(&format!("allow contains \"r\" if {{ v0 := args\n{doubling} }}"), &args).is_err());
}

#[test]
fn threads_share_one_set_of_rules() {
    fn shareable<T: Send + Sync + 'static>(value: T) -> T {
        value
    }
    let policy =
        shareable(policy("allow contains r if { some r in args; regex.match(`^\\d+$`, r) }"));
    let rules = shareable(policy.select("adapter", "t", "op"));
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let rules = &rules;
            scope.spawn(move || {
                for n in 0..200 {
                    let reason = format!("{thread}{n}");
                    let answer = rules.evaluate(&common::input(&json!([reason, "x"]))).unwrap();
                    assert_eq!(answer.allow, [reason]);
                }
            });
        }
    });
}

#[test]
fn the_manual_lists_every_builtin() {
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/policy.md"))
            .unwrap();
    for name in lychgate_policy::builtin_names() {
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}
