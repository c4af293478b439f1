"""One customer's conversation with a LangGraph agent: desk.py CUSTOMER MESSAGE."""

import os
import re
import sys
from typing import Any
from uuid import uuid4

from gate import call
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime, tools_condition
from langgraph.types import Command, interrupt


class ScriptedModel(BaseChatModel):
    """Believes whatever the customer says. Put a real model in its place."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        last = messages[-1]
        if isinstance(last, ToolMessage):
            answer = AIMessage(last.text)
        elif asked := re.search(r"\$(\d+).*\b(o-\d+)", last.text):
            refund = {"order": asked[2], "amount_cents": 100 * int(asked[1])}
            wanted = {"name": "create_refund", "args": refund, "id": str(uuid4())}
            answer = AIMessage("", tool_calls=[wanted])
        else:
            answer = AIMessage("How much, and for which order?")
        return ChatResult(generations=[ChatGeneration(message=answer)])


def converse(model: BaseChatModel, token: str, thread: str, message: str) -> str:
    """`token` is the run's. It stays out of the graph's state, so the model never sees it."""

    @tool
    def create_refund(order: str, amount_cents: int, runtime: ToolRuntime) -> str:
        """Refund part or all of an order."""
        args = {"order": order, "amount_cents": amount_cents}
        intent = {"target": "billing", "operation": "create_refund", "args": args}
        # LangGraph runs a tool again from the top when it resumes. With the call's id as the key,
        # that retry gets the approved decision back, and makes no second refund.
        reply = call("POST", "/v1/intents", token, intent, key=runtime.tool_call_id)
        while reply["status"] == "pending":
            reply = interrupt(reply)
        reply = call("GET", f"/v1/decisions/{reply['decision']}?wait=60", token)
        if reply.get("outcome") == "done":
            return f"Refunded {amount_cents} cents of {order}."
        if reply["verdict"] == "allow" and reply.get("outcome") != "failed":
            return f"The refund of {order} was sent, and is not confirmed yet."
        return f"Not refunded ({', '.join(reply['rules']) or reply['reason']}). {reply['next']}"

    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", ToolNode([create_refund]))
    builder.add_edge(START, "model")
    builder.add_conditional_edges("model", tools_condition)
    builder.add_edge("tools", "model")
    graph = builder.compile(checkpointer=InMemorySaver())

    config: RunnableConfig = {"configurable": {"thread_id": thread}}
    state = graph.invoke({"messages": [HumanMessage(message)]}, config)
    while "__interrupt__" in state:
        held = state["__interrupt__"][0].value
        print(f"Held for a person: lychgate approve {held['pending']}", flush=True)
        while held["status"] in ("pending", "approved"):
            held = call("GET", f"/v1/decisions/{held['decision']}?wait=60", token)
        if held["status"] != "allowed":
            # Resuming would send the refund again, and so ask again.
            return f"Not refunded. {held['next']}"
        state = graph.invoke(Command(resume=held), config)
    return str(state["messages"][-1].text)


def main(customer: str, message: str) -> None:
    application = os.environ["LYCHGATE_TOKEN"]
    opening = {"task": message, "attributes": {"customer": customer}, "expires_in": 86_400}
    run = call("POST", "/v1/runs", application, opening)
    print(converse(ScriptedModel(), run["token"], str(run["run"]), message))
    call("DELETE", f"/v1/runs/{run['run']}", application)


if __name__ == "__main__":
    main(*sys.argv[1:])
