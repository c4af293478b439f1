//! A `[command.NAME]` table.

use std::collections::{BTreeMap, BTreeSet};

use lychgate_core::{CommandTarget, Endpoint, Harm, Invocation, Operation};
use lychgate_surfaces::command::{Piece, RESERVED, pieces, within};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toml::Spanned;

use super::{CALL_MS_DEFAULT, Config, Length, OperationTable, Tables, bearer};
use crate::fail::Result;
use crate::show::decision::object;

const OUTPUT_BYTES_DEFAULT: u64 = 1 << 20;
const OUTPUT_BYTES_MAX: u64 = 16 << 20;

with_terms!(pub CommandTable {
    prefix: String,
    env: BTreeMap<String, String>,
    read: Vec<String>,
    hosts: BTreeSet<Spanned<String>>,
    ports: BTreeSet<u16>,
    storage: bool,
    timeout: Option<Length>,
    output: Option<Size>,
    operations: Tables<OperationTable>,
});

/// A number of bytes, such as `"64KiB"`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(u64);

impl Config {
    /// The endpoint and its operations, before `operations` refines them. `base` takes a tool.
    pub(super) fn commands(
        &self,
        name: &Spanned<String>,
        table: &CommandTable,
        base: impl Fn(Value) -> Operation,
    ) -> Result<(Endpoint, BTreeMap<String, Operation>)> {
        if table.operations.is_empty() {
            let help = format!(
                "add [command.{name}.operations.NAME] with `run = [\"program\", \"argument\"]`"
            );
            return Err(self.error(name.span(), format!("`{name}` has no operations"), help));
        }
        let (mut invocations, mut offered) = (BTreeMap::new(), BTreeMap::new());
        for (name, declared) in &table.operations {
            invocations.insert(name.get_ref().clone(), self.invocation(name, declared)?);
            let mut operation = base(self.tool(declared)?);
            table.apply(&mut operation);
            offered.insert(name.get_ref().clone(), operation);
        }
        let command = CommandTarget {
            prefix: table.prefix.clone(),
            env: table.env.clone(),
            read: table.read.clone(),
            targets: self.hosts(&table.hosts)?,
            ports: table.ports.clone(),
            storage: table.storage,
            timeout_ms: table.timeout.map_or(CALL_MS_DEFAULT, |length| length.0),
            output_bytes: table.output.map_or(OUTPUT_BYTES_DEFAULT, |size| size.0),
            invocations,
        };
        Ok((Endpoint::Command(command), offered))
    }

    fn invocation(&self, name: &Spanned<String>, table: &OperationTable) -> Result<Invocation> {
        if table.schema.is_some() || table.idempotent {
            let help =
                "its schema comes from `parameters`, and the gate never runs it again by itself";
            return Err(self.error(
                name.span(),
                "a command takes no `schema` or `idempotent`",
                help,
            ));
        }
        let Some(program) = table.run.first() else {
            let help = "add `run = [\"program\", \"argument\"]`";
            return Err(self.error(name.span(), format!("`{name}` has no `run`"), help));
        };
        if pieces(program.get_ref()).iter().any(|piece| matches!(piece, Piece::Parameter(_))) {
            let help = "give each program an operation of its own";
            return Err(self.error(program.span(), "a parameter cannot choose the program", help));
        }
        let mut frozen = Vec::new();
        for path in &table.files {
            frozen.push(within(path.get_ref()).ok_or_else(|| {
                let help =
                    "`files` are relative to the project; list other paths in the target's `read`";
                self.error(path.span(), format!("`{path}` is outside the project"), help)
            })?);
        }
        let is_path = |word: &&String| word.contains('/') && !word.starts_with('$');
        let own = Some(program.get_ref()).filter(is_path).and_then(|path| within(path));
        if own.is_some_and(|own| !frozen.iter().any(|path| own.starts_with(path))) {
            let cause = format!("`{program}` is in the workspace, where the agent can change it");
            return Err(self.error(
                program.span(),
                cause,
                "list it in `files`, so that it is frozen",
            ));
        }
        let plain =
            |words: &[Spanned<String>]| words.iter().map(|word| word.get_ref().clone()).collect();
        Ok(Invocation { run: plain(&table.run), files: plain(&table.files), atomic: table.atomic })
    }

    fn tool(&self, table: &OperationTable) -> Result<Value> {
        let (uses, mut required) = (self.uses(table)?, Vec::new());
        let mut properties = Map::from_iter(RESERVED.map(|name| (name.into(), json!({}))));
        for (name, parameter) in &table.parameters {
            let located = |(cause, help)| self.error(name.span(), cause, help);
            if properties.contains_key(name.get_ref()) || name.get_ref().starts_with("lychgate_") {
                return Err(located((
                    format!("the gate writes `{name}` itself"),
                    "rename the parameter",
                )));
            }
            let leads = uses.get(name.get_ref()).ok_or_else(|| {
                located((
                    format!("the parameter `{name}` is never used"),
                    "put it in `run` as `{NAME}`, or remove it",
                ))
            })?;
            properties.insert(
                name.get_ref().clone(),
                parameter.schema(name.get_ref(), *leads).map_err(located)?,
            );
            required.extend(parameter.default.is_none().then_some(name.get_ref()));
        }
        let schema = json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false });
        let mut tool = object(json!({ "inputSchema": schema, "description": table.description }));
        tool.retain(|_, value| !value.is_null());
        Ok(tool.into())
    }

    /// Each parameter that is used, and whether it can begin a word.
    fn uses(&self, table: &OperationTable) -> Result<BTreeMap<String, bool>> {
        let mut uses = BTreeMap::<_, bool>::new();
        for word in table.run.iter().chain(&table.files) {
            let mut before = String::new();
            for piece in pieces(word.get_ref()) {
                let name = match piece {
                    Piece::Parameter(name) => name,
                    Piece::Text(text) => {
                        before += &text;
                        continue;
                    }
                };
                if !table.parameters.contains_key(name.as_str()) {
                    let help = format!(
                        "declare it in `parameters`, or write {{{{{name}}}}} for the text itself"
                    );
                    return Err(self.error(
                        word.span(),
                        format!("there is no parameter `{name}`"),
                        help,
                    ));
                }
                // After `-l`, more letters may be more options.
                let is_free =
                    table.parameters.get(name.as_str()).is_some_and(|one| one.is_free_text());
                let is_in_option = before.starts_with('-') && !before.contains('=');
                if before == "-" || (is_in_option && (is_free || before.starts_with("--"))) {
                    let help = format!("write the option out, as in `--option={{{name}}}`");
                    return Err(self.error(
                        word.span(),
                        format!("`{name}` would choose an option"),
                        help,
                    ));
                }
                // A variable may be empty.
                let leads =
                    before.is_empty() || (before.starts_with("${") && before.ends_with('}'));
                before += &name;
                *uses.entry(name).or_default() |= leads;
            }
        }
        Ok(uses)
    }
}

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        let bytes =
            [("KiB", 1 << 10), ("MiB", 1 << 20), ("B", 1)].into_iter().find_map(|(unit, bytes)| {
                text.strip_suffix(unit)?.trim_end().parse::<u64>().ok()?.checked_mul(bytes)
            });
        bytes.filter(|bytes| (1..=OUTPUT_BYTES_MAX).contains(bytes)).map(Self).ok_or_else(|| {
            format!("`{text}` is not a limit on output, expected something like 500B, 64KiB or 1MiB, up to 16MiB")
        })
    }
}
