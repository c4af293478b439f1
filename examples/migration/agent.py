"""Stands in for an agent: asks for one migration, and prints what became of it."""

import json
import os
import sys
import urllib.error
import urllib.request

intent = {"target": "db", "operation": "migrate", "args": {"to": int(sys.argv[1])}}
request = urllib.request.Request(
    os.environ["LYCHGATE_URL"] + "/v1/intents",
    json.dumps(intent).encode(),
    {"Authorization": "Bearer " + os.environ["LYCHGATE_TOKEN"]},
)
try:
    reply = json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))
except urllib.error.HTTPError as error:
    sys.exit(error.read().decode())
print(f"{reply['verdict']} ({reply['reason']}): {reply['next']}")
for part in (reply.get("result") or {}).get("content", []):
    print(part["text"].rstrip())
