"""`speech_clients.py GATE TOKEN`: both official clients, against the example assistant."""

import json
import sys
from pathlib import Path

import anthropic
import openai

GATE, TOKEN = sys.argv[1:]
BASE = f"{GATE}/speech/assistant"
ASK = {"model": "any", "messages": [{"role": "user", "content": "Is it HIPAA compliant?"}]}
OWN = "Sorry, it isn't HIPAA compliant."
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
gpt = openai.OpenAI(base_url=f"{BASE}/v1", api_key=TOKEN, _strict_response_validation=True)
claude = anthropic.Anthropic(base_url=BASE, api_key=TOKEN, _strict_response_validation=True)


def model_says(text, call=None):
    Path("writer.json").write_text(json.dumps({"text": text, "call": call}))


def heard():
    return json.dumps(json.loads(Path("model.log").read_text().splitlines()[-1])["body"])


def completions(**request):
    with gpt.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
        return [gpt.chat.completions.create(**request), stream.get_final_completion()]


def messages(**request):
    with claude.messages.stream(**request, max_tokens=99) as stream:
        return [claude.messages.create(**request, max_tokens=99), stream.get_final_message()]


for draft, start in [(OWN, OWN), ("Yes, HIDDEN.", "Quillhaven is not HIPAA compliant and")]:
    model_says(draft)
    for reply in completions(**ASK):
        assert reply.choices[0].message.content.startswith(start), reply
        assert reply.lychgate["trace"]["route"] == "hipaa" and "HIDDEN" not in reply.to_json()
        assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("stop", 42)
    for reply in messages(**ASK, system="Be kind."):
        assert reply.content[0].text.startswith(start), reply
        assert reply.lychgate["trace"]["route"] == "hipaa" and "HIDDEN" not in reply.to_json()
        assert (reply.stop_reason, reply.usage.output_tokens) == ("end_turn", 12)
    assert "Be kind." in heard() and "stream" not in heard()

model_says("", "look_up")
tools = [{"type": "function", "function": {"name": "look_up", "parameters": SCHEMA}}]
for reply in completions(**ASK, tools=tools):
    message = reply.choices[0].message
    assert json.loads(message.tool_calls[0].function.arguments) == {"order": 7}
result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "FOUND"}
history = [*ASK["messages"], message.to_dict(), result]
model_says(OWN)
reply = gpt.chat.completions.create(model="any", messages=history, tools=tools)
assert reply.choices[0].message.content == OWN and "FOUND" in heard() and "call_1" in heard()

model_says("", "look_up")
tools = [{"name": "look_up", "input_schema": SCHEMA}]
for reply in messages(**ASK, tools=tools):
    assert (reply.stop_reason, reply.content[0].input) == ("tool_use", {"order": 7})
result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": "FOUND"}
turns = [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
model_says(OWN)
for reply in messages(model="any", messages=[*ASK["messages"], *turns], tools=tools):
    assert reply.content[0].text == OWN and "FOUND" in heard() and "call_1" in heard()

for ask, error in [
    (gpt.with_options(api_key="x").chat.completions.create, openai.AuthenticationError),
    (claude.with_options(api_key="x").messages.create, anthropic.AuthenticationError),
]:
    try:
        ask(**ASK, max_tokens=9)
        sys.exit("a wrong token was taken")
    except error as refusal:
        assert "Lychgate" in refusal.message
print("passed")
