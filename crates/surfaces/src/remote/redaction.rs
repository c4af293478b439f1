//! A host does not know the gate's secrets, so it is here that they are kept out of the ledger.

use std::collections::BTreeSet;

use lychgate_core::airlock::{self, Malformed};
use lychgate_core::{Intent, Proposal, SandboxGrants};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::enclosure::SECRET_IN_COMMAND;

/// One file's part of `diff`. The host measures it, so no file's content can move a boundary.
#[derive(Serialize, Deserialize)]
pub struct Section {
    pub bytes: usize,
    /// What `diff_omits` lists if this is left out. A deleted file has no new content to list.
    pub path: Option<String>,
}

impl Section {
    /// The argument that has them all, in order. It is neither judged nor recorded.
    pub const ARGUMENT: &str = "diff_sections";
}

/// Leaves out the diff of each file that holds a secret. One anywhere else is a fault.
pub fn without_secrets(intent: Intent, leaks: impl Fn(&[u8]) -> bool) -> Proposal {
    let mut args = intent.args().clone();
    if let Some(args) = args.as_object_mut()
        && let Some(sections) = args.remove(Section::ARGUMENT)
    {
        omit(args, sections, &leaks)
            .ok_or_else(|| Malformed::new("its diff does not match its sections", b""))?;
    }
    match (leaks(&airlock::to_bytes(&args)), intent.target()) {
        (false, _) => Ok(intent.with_args(args)),
        (true, SandboxGrants::TARGET) => Err(Malformed::new(SECRET_IN_COMMAND, b"")),
        (true, _) => Err(Malformed::new("a path holds a secret's real value", b"")),
    }
}

fn omit(
    args: &mut Map<String, Value>,
    sections: Value,
    leaks: impl Fn(&[u8]) -> bool,
) -> Option<()> {
    let (mut rest, mut kept) = (args.get("diff")?.as_str()?, String::new());
    let mut omitted = BTreeSet::<String>::deserialize(args.get("diff_omits")?).ok()?;
    for section in Vec::<Section>::deserialize(sections).ok()? {
        let text;
        (text, rest) = rest.split_at_checked(section.bytes)?;
        if leaks(text.as_bytes()) || leaks(&airlock::to_bytes(&text)) {
            omitted.extend(section.path);
        } else {
            kept += text;
        }
    }
    rest.is_empty().then_some(())?;
    let paths = args.get("paths")?.as_array()?.iter().filter_map(Value::as_str);
    let omitted = Value::from_iter(paths.filter(|path| omitted.contains(*path)));
    args.extend([("diff".into(), kept.into()), ("diff_omits".into(), omitted)]);
    Some(())
}
