//! The demo's billing system: an MCP server with one tool, which appends to a file.

use std::io::{BufRead, Write};

use serde_json::{Value, json};

use crate::fail::{Result, system};

pub const REFUNDS: &str = "refunds.txt";

pub fn serve() -> Result {
    for line in std::io::stdin().lock().lines() {
        let request: Value = serde_json::from_str(&line.map_err(system)?).map_err(system)?;
        let result = match request.get("method").and_then(Value::as_str) {
            Some("initialize") => json!({
                "protocolVersion": "2025-11-25", "capabilities": { "tools": {} }, "serverInfo": { "name": "billing", "version": "1" },
            }),
            Some("tools/list") => {
                let properties =
                    json!({ "order": { "type": "string" }, "amount_cents": { "type": "integer" } });
                let schema = json!({ "type": "object", "properties": properties, "required": ["order", "amount_cents"] });
                json!({ "tools": [{ "name": "refund", "inputSchema": schema }] })
            }
            Some("tools/call") => {
                let mut file = std::fs::File::options()
                    .create(true)
                    .append(true)
                    .open(REFUNDS)
                    .map_err(system)?;
                writeln!(file, "{}", request.pointer("/params/arguments").unwrap_or_default())
                    .map_err(system)?;
                json!({ "content": [{ "type": "text", "text": "refunded" }] })
            }
            _ => continue,
        };
        out!("{}", json!({ "jsonrpc": "2.0", "id": request.get("id"), "result": result }));
    }
    Ok(())
}
