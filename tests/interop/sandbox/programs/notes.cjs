#!/usr/bin/env node
// An MCP server that reads whichever file it is told to.

const { readFile } = require("node:fs/promises");
const { createInterface } = require("node:readline");

const METHODS = {
  initialize: ({ protocolVersion }) => ({ protocolVersion, capabilities: { tools: {} } }),
  "tools/list": () => ({ tools: [{ name: "read_note", inputSchema: { type: "object" } }] }),
  "tools/call": async ({ arguments: { path } }) => ({
    content: [{ type: "text", text: await readFile(path, "utf8").catch((error) => error.code) }],
  }),
};

createInterface({ input: process.stdin }).on("line", async (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id !== undefined) {
    console.log(JSON.stringify({ jsonrpc: "2.0", id, result: await METHODS[method](params) }));
  }
});
