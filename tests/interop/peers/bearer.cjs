// Adds a bearer token for a client that cannot send one: `bearer.cjs URL TOKEN`. Prints its port.

const http = require("node:http");

const [gate, token] = process.argv.slice(2);
const server = http.createServer((request, response) => {
  const headers = { ...request.headers, authorization: `Bearer ${token}` };
  const onward = http.request(gate + request.url, { method: request.method, headers }, (reply) => {
    response.writeHead(reply.statusCode, reply.headers).flushHeaders();
    reply.pipe(response);
  });
  onward.on("error", () => response.destroy());
  response.on("close", () => response.writableEnded || onward.destroy());
  request.pipe(onward);
});
server.listen(0, "127.0.0.1", () => console.log(String(server.address().port)));
