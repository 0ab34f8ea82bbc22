"""Prints what the official Python SDKs return. Each word of a stream must arrive before the next is sent."""

import json
import os
import urllib.request
import uuid

import anthropic
import openai

PAYMENT = [{"role": "user", "content": "charge 4111 1111 1111 1111 for order A-1"}]
QUESTION = [{"role": "user", "content": "When are you open?"}]
FAILING = [{"role": "user", "content": "overload"}]
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def in_lockstep(create, is_word):
    name, events = uuid.uuid4().hex, []
    for event in create(messages=QUESTION, stream=True, extra_headers={"x-lockstep": name}):
        events.append(event.model_dump(mode="json"))
        if is_word(event):
            direct.open(f"{os.environ['STANDIN_URL']}/lockstep/{name}", b"")
    return events


def exercise(create, tools, is_word):
    results = [
        create(messages=QUESTION).model_dump(mode="json"),
        create(messages=PAYMENT, tools=tools).model_dump(mode="json"),
        [event.model_dump(mode="json") for event in create(messages=PAYMENT, tools=tools, stream=True)],
        in_lockstep(create, is_word),
    ]
    try:
        create(messages=FAILING)
    except (openai.APIStatusError, anthropic.APIStatusError) as error:
        results.append([type(error).__name__, error.status_code, error.body])
    return results


chat = openai.OpenAI(api_key="none", max_retries=0).chat.completions
messages = anthropic.Anthropic(api_key="none", max_retries=0).messages
results = exercise(
    lambda **request: chat.create(model="gpt-4o", **request),
    [{"type": "function", "function": {"name": "charge_card"}}],
    lambda chunk: chunk.choices[0].delta.content,
) + exercise(
    lambda **request: messages.create(model="claude-haiku-4-5", max_tokens=99, **request),
    [{"name": "charge_card", "input_schema": {"type": "object"}}],
    lambda event: event.type == "content_block_delta",
)
print(json.dumps(results))
