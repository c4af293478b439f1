//! The MCP server behind both sides of the `mcp` benchmark: one tool, `echo`, on standard input and
//! output. It only scans for the fields that the benchmark sends, so that its own cost is negligible.
//! It needs nothing but `rustc`, which the benchmark runs with optimisation.

use std::io::{self, BufRead, BufReader, BufWriter, Write};

const HELLO: &str = r#""result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"echo","version":"1"}}"#;
const TOOLS: &str = r#""result":{"tools":[{"name":"echo","inputSchema":{"type":"object","properties":{"message":{"type":"string"}},"required":["message"]}}]}"#;
const UNKNOWN: &str = r#""error":{"code":-32601,"message":"Method not found"}"#;

fn main() -> io::Result<()> {
    let (mut input, mut output) =
        (BufReader::new(io::stdin()), BufWriter::new(io::stdout().lock()));
    let mut line = String::new();
    while input.read_line(&mut line)? > 0 {
        if let Some(id) = field(&line, r#""id":"#) {
            let answer = match (field(&line, r#""method":"#), field(&line, r#""message":"#)) {
                (Some(r#""tools/call""#), Some(message)) => {
                    &format!(r#""result":{{"content":[{{"type":"text","text":{message}}}]}}"#)
                }
                (Some(r#""initialize""#), _) => HELLO,
                (Some(r#""tools/list""#), _) => TOOLS,
                _ => UNKNOWN,
            };
            writeln!(output, r#"{{"jsonrpc":"2.0","id":{id},{answer}}}"#)?;
        }
        if input.buffer().is_empty() {
            output.flush()?;
        }
        line.clear();
    }
    Ok(())
}

/// The JSON after a key, for a value that has no comma or brace in it.
fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_once(key)?.1.split([',', '}']).next()
}
