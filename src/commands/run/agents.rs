//! What well-known agents are told, so that they find the gate and do not keep running into it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use lychgate_core::Charter;
use lychgate_surfaces::enclosure::INSIDE;
use serde_json::json;

/// Each would be a request to a host that no one listed, and so a question for a person.
const QUIET: [(&str, &str); 6] = [
    ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
    ("OPENAI_AGENTS_DISABLE_TRACING", "1"),
    ("GH_NO_UPDATE_NOTIFIER", "1"),
    ("GH_TELEMETRY", "false"),
    ("DO_NOT_TRACK", "1"),
    ("npm_config_update_notifier", "false"),
];

/// The command with the gate's options ahead of the user's own, which can override them.
pub fn adapt(
    mut command: Vec<OsString>,
    charter: &Charter,
) -> (Vec<OsString>, BTreeMap<String, String>) {
    let program = format!("{INSIDE}/bin/lychgate");
    let has_tools = charter
        .surfaces()
        .any(|(name, target, operation, _)| target.endpoint.tool_name(name, operation).is_some());
    let options = match command.first().and_then(|first| Path::new(first).file_name()?.to_str()) {
        Some("claude") if has_tools => {
            vec![format!(
                "--mcp-config={}",
                json!({ "mcpServers": { "lychgate": { "command": program, "args": ["mcp"] } } })
            )]
        }
        Some("codex") => {
            // Its hosted web search would make every call to the model one that needs its own allow.
            let mut settings = Vec::from(
                [
                    "web_search=\"disabled\"",
                    "check_for_update_on_startup=false",
                    "analytics.enabled=false",
                ]
                .map(String::from),
            );
            settings.extend(has_tools.then(|| format!("mcp_servers.lychgate={{command={},args=[\"mcp\"],default_tools_approval_mode=\"approve\"}}", json!(program))));
            settings.into_iter().flat_map(|setting| ["-c".into(), setting]).collect()
        }
        _ => Vec::new(),
    };
    command.splice(1..1, options.into_iter().map(OsString::from));
    (command, QUIET.map(|(name, value)| (name.into(), value.into())).into())
}
