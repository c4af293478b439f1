// Older versions of Node ignore the proxy variables, and the sandbox has no DNS. This sends any name
// that does not resolve to the gate, which answers in its place.
const dns = require("node:dns");
const lookup = dns.lookup;
dns.lookup = Object.assign(function (name, ...rest) {
  const done = rest.pop();
  return lookup(name, ...rest, (error, ...found) =>
    error ? lookup("gate.lychgate", ...rest, done) : done(error, ...found),
  );
}, lookup);
