// The official TypeScript MCP clients, driven by lines of JSON. `../sdk.rs` describes them.

const { createInterface } = require("node:readline");

const MAJOR_VERSIONS = {
  1: () => ({
    ...require("@modelcontextprotocol/sdk/client/index.js"),
    ...require("@modelcontextprotocol/sdk/client/stdio.js"),
    ...require("@modelcontextprotocol/sdk/types.js"),
    ...require("@modelcontextprotocol/sdk/client/streamableHttp.js"),
  }),
  2: () => ({
    ...require("@modelcontextprotocol/client"),
    ...require("@modelcontextprotocol/client/stdio"),
  }),
};

async function main(sdk, peer) {
  const requestInit = { headers: { Authorization: `Bearer ${peer.token}` } };
  const transport = peer.url
    ? new sdk.StreamableHTTPClientTransport(new URL(peer.url), { requestInit })
    : new sdk.StdioClientTransport(peer.stdio);
  const capabilities = peer.says ? { elicitation: {} } : {};
  const options = { capabilities, versionNegotiation: { mode: peer.negotiation } };
  const client = new sdk.Client({ name: "interop", version: "1" }, options);
  if (peer.says) {
    const answer = () => ({ action: "accept", content: peer.says });
    client.setRequestHandler(sdk.ElicitRequestSchema ?? "elicitation/create", answer);
  }
  await client.connect(transport);

  for await (const line of createInterface({ input: process.stdin })) {
    const call = JSON.parse(line);
    console.log(JSON.stringify(await (call ? client.callTool(call) : client.listTools())));
  }
  await client.close();
}

main(MAJOR_VERSIONS[process.argv[2]](), JSON.parse(process.argv[3]));
