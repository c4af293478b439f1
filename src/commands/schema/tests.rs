//! Walks each schema, and at every key compares it with the parser that the gate uses.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::File;
use crate::project::config::Config;

/// Makes a whole document with a value in one place.
type Place<'a> = &'a dyn Fn(Value) -> Value;

struct Pair {
    file: File,
    root: Value,
    validator: jsonschema::Validator,
}

#[test]
fn the_schema_of_the_config_takes_what_its_parser_takes() {
    assert!(Pair::new(File::Config).walk_all() > 400);
}

#[test]
fn the_schema_of_a_claim_map_takes_what_its_parser_takes() {
    assert!(Pair::new(File::Claims).walk_all() > 20);
}

impl Pair {
    fn new(file: File) -> Self {
        let root: Value = serde_json::from_str(file.schema()).unwrap();
        Self { file, validator: jsonschema::validator_for(&root).unwrap(), root }
    }

    fn walk_all(&self) -> usize {
        self.walk(&self.root, &|whole| whole)
    }

    /// The parser's complaint, if it has one.
    fn complaint(&self, document: &Value) -> Option<String> {
        let text = toml::to_string(&toml_of(document)).unwrap();
        match self.file {
            File::Config => Config::parse(".".as_ref(), text)
                .err()
                .map(|error| format!("{error}, {}", error.help().unwrap())),
            File::Claims => toml::from_str::<lychgate_claims::Map>(&text)
                .err()
                .map(|error| error.message().into()),
        }
    }

    fn agree(&self, document: &Value) {
        let complaint = self.complaint(document);
        let is_valid = self.validator.is_valid(document);
        assert_eq!(is_valid, complaint.is_none(), "{document}: {complaint:?}");
    }

    /// The keys or words that the parser says it expected.
    fn expected(&self, document: &Value) -> BTreeSet<String> {
        let complaint = self.complaint(document).unwrap();
        let list = complaint.split_once("expected").unwrap().1;
        list.split('`').skip(1).step_by(2).map(String::from).collect()
    }

    fn resolve<'a>(&'a self, schema: &'a Value) -> &'a Value {
        schema["$ref"].as_str().map_or(schema, |to| self.root.pointer(&to[1..]).unwrap())
    }

    /// The least value that the schema takes.
    fn sample(&self, schema: &Value) -> Value {
        let schema = self.resolve(schema);
        if let Some(given) = schema.pointer("/examples/0").or(schema.pointer("/enum/0")) {
            return given.clone();
        }
        let required = schema["required"].as_array().into_iter().flatten();
        match schema["type"].as_str() {
            Some("object") => Value::from_iter(required.map(|key| {
                let key = key.as_str().unwrap();
                (key, self.sample(&schema["properties"][key]))
            })),
            Some("array") => json!([]),
            Some("boolean") => json!(true),
            Some("integer" | "number") => json!(1),
            _ => json!("x"),
        }
    }

    /// Gives the number of places that were compared.
    fn walk(&self, schema: &Value, place: Place) -> usize {
        let (schema, sample) = (self.resolve(schema), self.sample(schema));
        assert_eq!(self.complaint(&place(sample.clone())), None, "{}", place(sample));
        let probes = json!(["x", 0, -1, 70_000, 1.5, true, {}, { "env": "x" }, { "x": 1 }]);
        // Serde also reads a table from a list of its values, which no one should write.
        let lists = json!([["x"], [1]]);
        let lists = lists.as_array().filter(|_| {
            schema["type"] != "object" && !schema["anyOf"].to_string().contains("$ref")
        });
        for probe in probes.as_array().into_iter().chain(lists).flatten() {
            if schema != &self.root || probe.is_object() {
                self.agree(&place(probe.clone()));
            }
        }
        if let Some(words) = schema["enum"].as_array() {
            let words = words.iter().map(|word| word.as_str().unwrap().to_owned()).collect();
            assert_eq!(self.expected(&place(json!("x"))), words, "{}", place(sample));
        }
        let with = |key: &str, value| {
            let mut table = sample.clone();
            table[key] = value;
            place(table)
        };
        let mut places = 1;
        if let Some(properties) = schema["properties"].as_object() {
            let odd = with("x", json!(1));
            assert_eq!(self.expected(&odd), properties.keys().cloned().collect(), "{odd}");
            for (key, inner) in properties {
                let description =
                    inner.get("description").or(self.resolve(inner).get("description"));
                assert!(description.is_some(), "`{key}` has no description");
                let mut without = sample.clone();
                without.as_object_mut().unwrap().remove(key);
                self.agree(&place(without));
                places += self.walk(inner, &|value| with(key, value));
            }
        }
        if schema["additionalProperties"].is_object() {
            places += self.walk(&schema["additionalProperties"], &|value| with("x", value));
        }
        if let Some(items) = schema.get("items") {
            places += self.walk(items, &|value| place(json!([value])));
        }
        places
    }
}

fn toml_of(value: &Value) -> toml::Value {
    serde_json::from_str(&value.to_string()).unwrap()
}
