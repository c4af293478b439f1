//! What well-known agents are told, so that they find the gate and do not keep running into it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use lychgate_surfaces::enclosure::{Briefing, INSIDE, OPENAI_KEY};
use serde_json::json;

/// Each would be a request to a host that no one listed, and so a question for a person.
const QUIET: [(&str, &str); 8] = [
    ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
    ("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", "1"),
    ("OPENAI_AGENTS_DISABLE_TRACING", "1"),
    ("GH_NO_UPDATE_NOTIFIER", "1"),
    ("GH_TELEMETRY", "false"),
    ("DO_NOT_TRACK", "1"),
    ("npm_config_update_notifier", "false"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
];

const CODEX: [&str; 4] = [
    // Its hosted web search would make every call to the model one that needs its own allow.
    "web_search=\"disabled\"",
    // Its own sandbox needs namespaces, which cannot be made inside ours: no command would run.
    "sandbox_mode=\"danger-full-access\"",
    "check_for_update_on_startup=false",
    "analytics.enabled=false",
];

/// The command with the gate's options ahead of the user's own, which can override them.
pub fn adapt(
    mut command: Vec<OsString>,
    briefing: &Briefing,
) -> (Vec<OsString>, BTreeMap<String, String>) {
    let program = format!("{INSIDE}/bin/lychgate");
    let has_tools = briefing.has_tools;
    let options = match command.first().and_then(|first| Path::new(first).file_name()?.to_str()) {
        Some("claude") if has_tools => {
            vec![format!(
                "--mcp-config={}",
                json!({ "mcpServers": { "lychgate": { "command": program, "args": ["mcp"] } } })
            )]
        }
        Some("codex") => {
            let mut settings = Vec::from(CODEX.map(String::from));
            settings.extend(codex_provider(briefing).into_iter().flatten());
            settings.extend(has_tools.then(|| format!("mcp_servers.lychgate={{command={},args=[\"mcp\"],default_tools_approval_mode=\"approve\"}}", json!(program))));
            settings.into_iter().flat_map(|setting| ["-c".into(), setting]).collect()
        }
        _ => Vec::new(),
    };
    command.splice(1..1, options.into_iter().map(OsString::from));
    (command, QUIET.map(|(name, value)| (name.into(), value.into())).into())
}

/// Codex reads the key's variable only for a provider that names it. With no key, it logs in itself.
fn codex_provider(briefing: &Briefing) -> Option<[String; 2]> {
    let url = briefing.openai_url.as_ref()?;
    let table = format!("name=\"Lychgate\",base_url={},env_key=\"{OPENAI_KEY}\"", json!(url));
    Some([format!("model_providers.lychgate={{{table}}}"), "model_provider=\"lychgate\"".into()])
}
