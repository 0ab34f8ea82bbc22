"""A small shop agent on the official OpenAI SDK. Nothing in it knows about Tracekeep."""

import json
import os
import urllib.request

from openai import OpenAI
from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionMessageParam

PAYMENTS_URL = os.environ.get("PAYMENTS_URL", "https://payments.example.com")
CHARGE_CARD: ChatCompletionFunctionToolParam = {
    "type": "function",
    "function": {
        "name": "charge_card",
        "description": "Charges a card for an order.",
        "parameters": {"type": "object", "properties": {key: {"type": "string"} for key in ("order", "card", "email")}},
    },
}


def charge_card(arguments: str) -> str:
    headers = {"content-type": "application/json"}
    with urllib.request.urlopen(
        urllib.request.Request(f"{PAYMENTS_URL}/v1/charges", arguments.encode(), headers)
    ) as reply:
        return json.dumps(json.load(reply))


def ask(client: OpenAI, question: str, max_tokens: int = 200) -> str:
    """One turn: the model answers, or has the agent run a tool and is asked again."""
    messages: list[ChatCompletionMessageParam] = [
        {"role": "system", "content": "You are the assistant of a small web shop."},
        {"role": "user", "content": question},
    ]
    while True:
        completion = client.chat.completions.create(
            model="gpt-4o", messages=messages, tools=[CHARGE_CARD], max_completion_tokens=max_tokens
        )
        reply = completion.choices[0].message
        if not reply.tool_calls:
            return reply.content or ""
        for call in reply.tool_calls:
            assert call.type == "function"
            name, arguments = call.function.name, call.function.arguments
            messages += [
                {
                    "role": "assistant",
                    "tool_calls": [
                        {"id": call.id, "type": "function", "function": {"name": name, "arguments": arguments}}
                    ],
                },
                {"role": "tool", "tool_call_id": call.id, "content": charge_card(arguments)},
            ]


def main() -> None:
    client = OpenAI()
    print(ask(client, "Please charge 4111 1111 1111 1111 for order A-17, receipt to buyer@example.org"))
    print(ask(client, "Read me your returns policy, or call me on +1 415 555 0123", max_tokens=6))
    print(ask(client, "When are you open?"))


if __name__ == "__main__":
    main()
