//! Generators of operands. Small alphabets make matches and collisions likely.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::pick;

/// Generators of strings: the least and most pieces, and the pieces, with `¦` between them.
const TEXTS: &[(&str, usize, usize, &str)] = &[
    ("word", 0, 4, "a¦a¦b¦é¦/"),
    ("name", 1, 1, "a¦b¦c"),
    (
        "text",
        0,
        5,
        "a¦Z¦ ¦\t¦\n¦İ¦ı¦Σ¦ς¦ß¦ǅ¦ᾀ¦ᾳ¦ŉ¦ɤ¦Ⅷ¦ⓐ¦😀¦\u{85}¦\u{a0}¦\u{200b}¦\u{feff}¦\u{2028}¦\u{1c}¦\u{7f}¦\u{8}¦\u{c}¦<&>¦\"¦\\¦*?¦[]¦{}¦~+%¦\u{fffd}",
    ),
    ("numeral", 1, 3, "1¦2¦0¦10¦.¦.5¦-¦+¦e2¦E-1¦ ¦_¦0x¦inf¦NaN¦9007199254740993"),
    (
        "format",
        1,
        2,
        "%v¦%v¦%s¦%d¦%q¦%f¦%.2f¦%5d¦%-5v¦%05d¦%+d¦%x¦%X¦%o¦%b¦%t¦%8.3f¦%08.1f¦%.1s¦%.0f¦%.3d¦%g¦%e¦%%¦%¦é ¦%+v¦%04s¦%[1]v¦%#v",
    ),
    ("template", 1, 3, "{{.a}}¦{{ .b }}¦{{.a.b}}¦x¦}}¦{¦<¦{{- .a}}"),
    (
        "regex",
        1,
        5,
        r"a¦a¦b¦b¦é¦k¦1¦ ¦.¦*¦+¦?¦|¦^¦$¦(a)¦(b|)¦(a|ab)¦(?P<n>b)¦(?<n>a)¦(¦)¦(?:¦(?i)¦(?s)¦(?m)¦(?U)¦(?x)¦(?-i)¦(?i:K)¦{2}¦{1,2}¦{,2}¦{0}¦{1001}¦{01}¦{¦}¦[a-c]¦[^a]¦[¦]¦[^¦[a&&b]¦[]a]¦[a-]¦[\d-a]¦[[:alpha:]]¦[[:^upper:]]¦[[a]]¦[^\W]¦-¦\d¦\D¦\w¦\W¦\s¦\S¦\b¦\B¦\A¦\z¦\Z¦\pL¦\PL¦\p{Lu}¦\p{Greek}¦\p{^N}¦\Qa.\E¦\Q¦\E¦\x61¦\x{e9}¦\u0061¦\141¦\1¦\<¦\_¦\.¦\n¦\C¦(?=a)¦\",
    ),
    ("subject", 0, 5, "a¦a¦a¦b¦b¦ab¦A¦é¦É¦k¦\u{212a}¦1¦١¦ ¦\n¦\u{b}¦\u{a0}¦.¦-¦&¦]¦<¦_¦α¦{"),
    ("expansion", 0, 3, "x¦$1¦${1}¦$0¦$n¦${n}¦$2¦$$¦$¦${¦}¦$01¦-"),
    ("braced", 1, 3, "a¦b¦/¦.¦{a*}¦{.+}¦{a|b}¦{a{1,2}}¦{}¦{¦}"),
    ("open", 1, 1, "{"),
    ("close", 1, 1, "}"),
    ("simple", 0, 3, "a¦a¦b¦.¦.*¦a*¦b+¦[a-c]¦[bd]¦\\."),
    (
        "glob",
        0,
        4,
        "a¦a¦b¦ab¦/¦/¦.¦*¦*¦*¦**¦**¦?¦[ab]¦[!a]¦[a-c]¦{a,b}¦{a,ab}¦{b,a/}¦{a*,b}¦{*,a}¦{a,}¦{**/a,b/**}¦{*.a,*.b}¦{a/**,b}¦{a**a,b}¦{a*b,/*b}¦{**/a,**/*b}¦{a*,a}¦{?,b}¦é¦\\*¦,¦}",
    ),
    ("lead", 1, 3, "**/¦**/¦*/¦a¦b/¦/¦**a¦*b"),
    ("option", 1, 3, "a¦a¦b¦/¦*¦*¦**"),
    ("classes", 1, 4, "**/¦*¦*¦**¦b¦/¦a¦[ab]¦[a-c]¦[b]¦{a,b}¦{a,ab}"),
    ("cased", 1, 2, "k¦s¦[^a]¦\\W¦\\pL¦\u{390}¦\u{1fd3}¦ɤ¦[α-ω]¦[^\u{390}]¦\u{10d50}¦\\p{Any}"),
    ("letters", 1, 2, "K¦\u{212a}¦ſ¦\u{390}¦\u{1fd3}¦ɤ¦\u{a7cb}¦Ω¦\u{10d50}¦\u{10d70}¦\u{1fae9}"),
    (
        "scalar",
        1,
        4,
        "0¦1¦1¦80¦.¦.¦.0¦-¦+¦_¦:¦e¦E¦x¦0x¦0b¦0o¦F¦m¦Gi¦/¦%¦~¦^¦<¦=¦ ¦,¦inf¦2001-1-01¦T10:00:00Z¦ 10:00:00¦on¦000000",
    ),
    ("place", 1, 1, "a: @¦a: @¦- @¦@: a¦[@]¦[@, a]¦{a: @}¦{@: a}¦{@}¦a: []\nb:\n- @"),
    ("path", 0, 4, "a¦a¦a¦a¦b¦b¦b¦/¦/¦.¦é"),
    ("base64", 0, 3, "YQ¦YWI¦YWJj¦YR¦w6k¦Pz4-¦Pz4+¦=¦==¦\n¦ ¦Y"),
    ("hex", 0, 3, "61¦6A¦c3a9¦6¦0x¦ff¦g"),
    ("query", 0, 6, "a¦b¦=¦=¦&¦+¦%20¦%c3%a9¦%¦%z1¦%ff¦;¦é"),
    (
        "json",
        1,
        2,
        r#"1¦-0¦1.5¦1.0¦1e2¦01¦null¦true¦ ¦"a"¦"\u00e9\/"¦"\ud800"¦[1,[2]]¦[1,]¦{"a":{"b":[]}}¦{"a":1,"a":2}¦{¦]¦12345678901234567890123¦"#,
    ),
    (
        "yaml",
        1,
        4,
        "a: ¦b: ¦- ¦\n¦\n¦\n  ¦a: 1\n¦b: x y\n¦c:\n  - 1\n  - z\n¦d: |\n  t\n¦x¦yes¦1.5¦010¦1e3¦~¦'q'¦\"\\n\"¦[1, a]¦{a: b}¦[¦ # c¦---\n¦&r ¦*r¦:¦,¦?¦2001-01-01",
    ),
    (
        "version",
        1,
        1,
        "1.0.0¦1.2.3¦1.10.0¦v1.2.3¦2.0.0¦1.0.0-a¦1.0.0-a.1¦1.0.0-a.b¦1.0.0-2¦1.0.0-10¦1.0.0-rc-1¦1.0.0+b¦1.0.0-a+b¦01.0.0¦1.0.0-01¦1.0.0-¦1.0¦1.0.0.0¦ 1.0.0¦V1.0.0¦vv1.0.0¦1.x.0¦1.+1.0¦-1.0.0¦1.0.0-é¦",
    ),
    (
        "network",
        1,
        1,
        "10.0.0.0/8¦10.1.2.3/8¦10.1.0.0/16¦10.1.2.3/32¦0.0.0.0/0¦192.168.0.0/24¦10.1.2.3¦192.168.1.1¦::/0¦::/64¦fd00::/8¦fd00:1::/32¦fd00::1¦::1¦::ffff:10.0.0.1¦::ffff:10.0.0.0/104¦::10.0.0.1¦10.0.0.0/08¦10.0.0.0/33¦010.0.0.1¦10.0.0/8¦fe80::1%e¦10.0.0.0/+8¦x",
    ),
    ("amount", 1, 1, "1¦10¦1.5¦0.001¦0.7¦1500¦123456¦.5¦5.¦-1¦1e3¦007¦"),
    ("unit", 1, 1, "¦k¦K¦KB¦kb¦Ki¦KiB¦m¦M¦Mi¦mi¦MB¦G¦gib¦T¦P¦E¦Ei¦b¦ K¦x"),
    (
        "duration",
        1,
        3,
        "1h¦30m¦1.5h¦2s¦0.25s¦10ms¦5us¦3µs¦7ns¦1d¦1.5d¦2w¦1y¦.5m¦1.s¦-¦+¦0¦1¦h¦9999999h",
    ),
    (
        "zone",
        1,
        1,
        "¦UTC¦America/New_York¦Europe/Paris¦Asia/Kolkata¦Australia/Lord_Howe¦europe/paris¦Mars",
    ),
    (
        "pattern",
        1,
        4,
        "2006¦06¦01¦1¦Jan¦January¦02¦2¦_2¦Mon¦Monday¦15¦03¦3¦04¦4¦05¦5¦PM¦pm¦.000¦.999¦MST¦-0700¦-07:00¦Z07:00¦Z0700¦-07¦-¦ ¦:¦x¦RFC822¦RFC850¦RFC1123Z¦ANSIC¦UnixDate¦RubyDate¦RFC3339",
    ),
    ("day", 1, 1, "2024-02-29¦2024-02-29¦1999-12-31¦2031-07-04¦2023-02-29¦2024-2-9¦1500-01-01"),
    (
        "clock",
        1,
        1,
        "T10:20:30¦T23:59:59¦T00:00:00.5¦T01:02:03.1234567891¦T01:02:03,25¦T1:02:03¦T24:00:00¦T23:59:60¦t10:20:30¦ 10:20:30¦T10:20",
    ),
    ("offset", 1, 1, "Z¦Z¦Z¦+02:00¦-07:30¦z¦+0200¦+24:00¦"),
    (
        "fields",
        1,
        1,
        "2006-01-02¦2006-01-02 15:04:05¦02 Jan 06 3:04PM¦RFC1123¦RFC822Z¦ANSIC¦January 2, 2006¦2006-01-02 15:04:05.000",
    ),
    (
        "reading",
        1,
        1,
        "2024-02-29¦2023-02-29¦2024-02-29 10:20:30¦2024-02-29 9:20:30.250¦2024-02-29 10:20:30.25¦05 Mar 70 12:15AM¦05 mar 68 1:15PM¦Mon, 02 Jan 2023 15:04:05 GMT¦Tue, 02 Jan 2023 15:04:05 UTC¦Mon, 02 Jan 2023 15:04:05 EST¦02 Jan 23 15:04 -0730¦Mon Jan  2 15:04:05 2023¦Mon Jan 12 15:04:05 2023¦March 7, 2021¦Mar 7, 2021",
    ),
    ("pointer", 1, 1, "a¦b¦/a¦/b¦/c¦a/b¦/a/a¦/a/0¦a/1¦/b/0¦/a/-¦/a/0/a¦/a/01¦/a~1b¦¦/"),
    ("operation", 1, 1, "add¦add¦add¦remove¦replace¦copy¦move¦test¦other"),
];

pub fn generate(name: &str, rng: &mut Rng) -> Value {
    let mut one = |name| generate(name, rng);
    match name {
        "size" => [one("amount"), one("unit")]
            .iter()
            .map(|v| v.as_str().unwrap())
            .collect::<String>()
            .into(),
        "stamp" => [one("day"), one("clock"), one("offset")]
            .iter()
            .map(|v| v.as_str().unwrap())
            .collect::<String>()
            .into(),
        "ending" => {
            let [lead, a, b, c] =
                ["lead", "option", "option", "option"].map(|name| text(one(name)));
            let third = if rng.bool() { format!(",{c}") } else { String::new() };
            format!("{lead}{{{a},{b}{third}}}").into()
        }
        "folding" => format!("(?i){}", text(one("cased"))).into(),
        "document" => text(one("place")).replace('@', &text(one("scalar"))).into(),
        "formatted" => json!([one("instant"), one("zone"), one("pattern")]),
        "patch" => {
            json!({"op": one("operation"), "path": one("pointer"), "from": one("pointer"), "value": one("small")})
        }
        "graph" => json!({"a": one("keys"), "b": one("keys")}),
        "time" if rng.bool() => generate("instant", rng),
        "time" => json!([generate("instant", rng), generate("zone", rng)]),
        "instant" => (rng.i64(-100_000_000..1_700_000_000) * 1_000_000_000
            + pick(rng, &[0, 120_000_000, 7]))
        .into(),
        "small" => rng.i64(-2..6).into(),
        "base" => pick(rng, &[2, 8, 10, 16, 3]).into(),
        "number" => number(rng),
        "any" => any(rng, 2),
        "object" => object(rng, 2),
        "array" => (0..rng.usize(..4)).map(|_| any(rng, 1)).collect(),
        "set" => json!({"set": many("small", rng)}),
        "sets" => json!({"set": many("set", rng)}),
        "list" => maybe_set(generate("array", rng), rng),
        "numbers" => maybe_set(many("number", rng), rng),
        "words" => maybe_set(many("word", rng), rng),
        "keys" => maybe_set(many("name", rng), rng),
        "paths" => maybe_set(many("pointer", rng), rng),
        "objects" => many("object", rng),
        "patches" => (0..rng.usize(1..3)).map(|_| generate("patch", rng)).collect(),
        "printed" => (0..rng.usize(1..3))
            .map(|_| generate(pick(rng, &["any", "number", "small", "text"]), rng))
            .collect(),
        "key" if rng.bool() => generate("name", rng),
        "key" => (0..rng.usize(..3))
            .map(|_| generate(pick(rng, &["name", "name", "small"]), rng))
            .collect(),
        "table" => (0..rng.usize(..4))
            .map(|_| (pick(rng, &["a", "b", "ab", "é"]), generate("word", rng)))
            .collect(),
        "delimiters" => {
            pick(rng, &[&json!(["/"]), &json!(["/"]), &json!([]), &json!(["/", "."]), &Value::Null])
                .clone()
        }
        "layout" => {
            [("pretty", rng.bool().into()), ("indent", json!("  ")), ("prefix", json!(">"))]
                .into_iter()
                .filter(|_| rng.bool())
                .collect()
        }
        _ => {
            let (_, least, most, pieces) = TEXTS.iter().find(|text| text.0 == name).unwrap();
            let pieces: Vec<&str> = pieces.split('¦').collect();
            (0..rng.usize(*least..=*most)).map(|_| pick(rng, &pieces)).collect::<String>().into()
        }
    }
}

fn text(value: Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn many(name: &str, rng: &mut Rng) -> Value {
    (0..rng.usize(..4)).map(|_| generate(name, rng)).collect()
}

fn maybe_set(items: Value, rng: &mut Rng) -> Value {
    if rng.bool() { json!({ "set": items }) } else { items }
}

/// A number in the canonical form that the gate gives to a policy.
fn number(rng: &mut Rng) -> Value {
    match rng.u8(..8) {
        0 | 1 => rng.i64(-10..=10).into(),
        2 => rng.i64(-1_000_000..1_000_000).into(),
        3 => pick(
            rng,
            &[i64::MAX, i64::MIN, 1 << 53, (1 << 53) + 1, 1 << 32, 1_700_000_000_000_000_000],
        )
        .into(),
        4 => pick(
            rng,
            &[
                &json!(u64::MAX),
                &json!(1e30),
                &json!(1.5e-10),
                &json!(2.5e20),
                &json!(0.5),
                &json!(-2.5),
            ],
        )
        .clone(),
        _ => {
            let (whole, fraction) =
                (rng.i32(-20..20) * pick(rng, &[0, 1, 1, 987_654]), rng.u32(..100));
            serde_json::from_str(&format!("{whole}.{fraction}{}", rng.u8(1..10))).unwrap()
        }
    }
}

fn any(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 6 } else { 10 }) {
        0 => pick(rng, &[&Value::Null, &json!(true), &json!(false), &json!(1.5)]).clone(),
        1..=3 => rng.i64(0..3).into(),
        4 | 5 => pick(rng, &["a", "b", "", "1", "no", "x y"]).into(),
        6 | 7 => (0..rng.usize(..3)).map(|_| any(rng, depth - 1)).collect(),
        _ => object(rng, depth - 1),
    }
}

fn object(rng: &mut Rng, depth: u8) -> Value {
    (0..rng.usize(..4)).map(|_| (pick(rng, &["a", "a", "b", "B"]), any(rng, depth))).collect()
}
