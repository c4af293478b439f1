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
    ("args.a <= 100.00", "1", "101", "null"),
    ("regex.match(`(?i)password`, args.a)", "\"πρωτεΐνη PASSWORD\"", "\"hi \u{1fae9}\"", "1"),
    ("regex.match(`(?i)\u{390}`, args.a)", "\"\u{390}\"", "\"\u{1fae9}\"", "\"\u{1fd3}\""),
    ("regex.match(`^[\\p{L}\\p{N} ]{1,200}$`, args.a)", "\"πρωτεΐνη 1\"", "\"\u{1fae9}\"", "1"),
    (
        "glob.match(\"**/{.env,.env.*,id_rsa*}\", [\"/\"], args.a)",
        "\"a/.env.b\"",
        "\"a/b.env\"",
        "1",
    ),
    ("glob.match(\"**/{.env,.env.*}\", [\"/\"], args.a)", "\"é/.env\"", "\"a/.envy\"", "1"),
    ("glob.match(\"**/*.[ch]\", [\"/\"], args.a)", "\"é/é.c\"", "\"é/a.md\"", "1"),
    ("glob.match(\"[b]**b\", [], args.a)", "\"b\"", "\"ba\"", "1"),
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
    let paths = "/action /action/args /action/args/a /action/for_state /action/harm /action/kind /action/operation /action/target \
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
fn helpers_too_deep_to_run_are_refused_at_load() {
    // A link in a chain, its end, its use, and how many links must load.
    for (link, end, test, least) in [
        ("h#(x) := @(x)", "h#(x) := x", "h0(args.a)", 12),
        ("h#(x) if @(x)", "h#(x) if x == 1", "h0(args.a)", 16),
        ("h#(x) if { y := abs(x); @(x); y == 1 }", "h#(x) if x", "h0(args.a)", 8),
        ("h#(x) := [y | some y in @(x)]", "h#(x) := [x]", "h0(args.a)", 4),
        ("h#(x) if { every y in [x] { @(y) } }", "h#(x) if x", "h0(args.a)", 10),
        ("default h#(_) := 0\nh#(x) := @(x)", "h#(x) := x", "h0(args.a)", 6),
        ("h# if { args.a; @ }", "h# if args.a", "h0", 16),
        ("default h# := false\nh# if @", "h# if args.a", "h0", 7),
        ("h#[k] := v if some k, v in @", "h# := args", "h0", 4),
        ("h# contains x if some x in @", "h# contains args.a", "h0", 9),
        ("h# := x if x := @ with input.time as 1", "h# := args.a", "h0", 8),
    ] {
        let load = |length: usize| {
            let fill = |text: &str, n: usize| {
                text.replace('#', &n.to_string()).replace('@', &format!("h{}", n + 1)) + "\n"
            };
            let chain: String = (0..length).map(|n| fill(link, n)).collect();
            let head = "package lychgate\nimport input.action.args";
            let source =
                format!("{head}\nallow contains \"r\" if {test}\n{chain}{}", fill(end, length));
            common::load(&[("p.rego", &source)], &json!({}))
        };
        let longest = (1..).take_while(|length| load(*length).is_ok()).last().unwrap();
        assert!(longest >= least, "{link}: {longest}");
        let answer = common::evaluate(&load(longest).unwrap(), &common::input(&json!({"a": 1})));
        assert!(answer.is_ok(), "{link}: {longest}");
        assert!(load(longest + 1).err().unwrap().message.contains("too deeply"));
    }
}

#[test]
fn a_literal_s_spelling_matters_only_where_it_can_reach() {
    let other = "input.action.operation == \"other\"";
    for (rules, test, a) in [
        ("", "args.a <= 100.00", 100),
        ("", "args.a >= 1e6", 1_000_000),
        ("", "args.a <= 50.0", 5),
        ("", "not args.a > 50.0", 5),
        ("", "args.a in [5.0, 6.0]", 5),
        ("limits := {\"a\": 100.00}", "args.a <= limits.a", 100),
        ("rate := 5.0", "args.a * rate > 0", 5),
        ("small(x) if x <= 100.00", "small(args.a)", 100),
        ("n := 5.0\ndeny contains json.marshal(n) if OTHER", "args.a in numbers.range(1, 5)", 5),
        ("deny contains \"r\" if { OTHER; args.a < 50.0 }", "args.a < 50", 5),
    ] {
        let rules = rules.replace("OTHER", other);
        let rules = format!("{rules}\nask contains sprintf(\"%d\", [args.a]) if {test}");
        assert_eq!(run(&rules, &json!({"a": a})).unwrap().ask, [a.to_string()], "{rules}");
    }
    let rules = "limit := 100.00\nask contains sprintf(\"%v > %v\", [args.a, limit])";
    assert_eq!(run(rules, &json!({"a": 101})).unwrap().ask, ["101 > 100"]);
}

#[test]
fn a_fault_of_spelling_names_the_literal_and_the_remedy() {
    for rules in [
        "allow contains \"r\" if args.a < 50.0",
        "n := 50.0\nallow contains \"r\" if args.a == n",
        "default n := 50.0\nn := 1 if args.b\nallow contains json.marshal(n)",
        "f(x) := [x, 50.0]\nallow contains json.marshal(f(args.a))",
        "n := 50.0\nm := max([n, args.a])\nallow contains sprintf(\"%d\", [m])",
    ] {
        let fault = run(rules, &json!({"a": 5})).unwrap_err();
        assert!(fault.message.ends_with("; write `50.0` as `50`"), "{rules}: {fault}");
    }
    let fault = run("allow contains json.marshal(to_number(args.a))", &json!({"a": "77.0"}));
    assert!(!fault.unwrap_err().message.contains("77"));
}

#[test]
fn yaml_scalars_are_read_where_they_are_certain() {
    let read = |text: &str| run("allow contains json.marshal(yaml.unmarshal(args))", &json!(text));
    for scalar in ["500m", "1Gi", "30s", "1.2.3", "10.0.0.1", "80:80", "--flag", "./x", "100%"] {
        let answer = read(&format!("a: []\nb:\n- {scalar}")).unwrap();
        assert_eq!(answer.allow, [json!({"a": [], "b": [scalar]}).to_string()]);
    }
    assert_eq!(read("on: push\n80: 1.10").unwrap().allow, [r#"{"80":1.1,"true":"push"}"#]);
    for scalar in ["0644", "0x1F", "1_000", "1e3", ".inf"] {
        let fault = read(&format!("a: 1\nb: {scalar}")).unwrap_err();
        assert!(fault.message.ends_with("scalar at line 2, column 4; quote it"), "{fault}");
    }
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
