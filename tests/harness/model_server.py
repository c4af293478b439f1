"""A model provider for tests, in both APIs. It prints its port and logs requests in `model.log`.

`MODEL.json` is what that model answers: `text`, and perhaps a `call`, `status` or `padding`. Every
field that could carry other text holds the word HIDDEN.
"""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def openai(text, call):
    message = {"role": "assistant", "content": text, "reasoning_content": "HIDDEN"}
    if call:
        function = {"name": call, "arguments": '{"order": 7}'}
        message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
    choice = {"message": {**message, "refusal": "HIDDEN"}, "logprobs": {"content": ["HIDDEN"]}}
    usage = {"prompt_tokens": 30, "completion_tokens": 12}
    return {"id": "HIDDEN", "choices": [choice, {"message": {"content": "HIDDEN"}}], "usage": usage}


def anthropic(text, call):
    content = [{"type": "thinking", "thinking": "HIDDEN"}]
    content.append({"type": "text", "text": text, "citations": [{"cited_text": "HIDDEN"}]})
    if call:
        content.append({"type": "tool_use", "id": "call_1", "name": call, "input": {"order": 7}})
    return {"id": "HIDDEN", "content": content, "usage": {"input_tokens": 30, "output_tokens": 12}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        with open("model.log", "a") as log:
            entry = {"path": self.path, "key": self.headers["x-key"], "body": body}
            print(json.dumps(entry), file=log)
        script = json.loads(Path(f"{body['model']}.json").read_text())
        form = {"/v1/chat/completions": openai, "/v1/messages": anthropic}[self.path]
        self.send_response(script.get("status", 200))
        self.end_headers()
        self.wfile.write(b" " * script.get("padding", 0))
        self.wfile.write(json.dumps(form(script["text"], script.get("call"))).encode())

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
