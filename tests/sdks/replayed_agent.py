"""One turn of a paying agent on an official SDK. Prints how it ended.

replayed_agent.py chat|responses|anthropic whole|stream INSTRUCTIONS QUESTION
"""

import json
import sys
import urllib.request

api, mode, instructions, question = sys.argv[1:]
SCHEMA = {"type": "object", "properties": {}}


def charge(arguments):
    headers = {"content-type": "application/json"}
    request = urllib.request.Request("https://payments.example.com/v1/charges", json.dumps(arguments).encode(), headers)
    return json.dumps(json.load(urllib.request.urlopen(request)))


def chat():
    import openai

    client = openai.OpenAI(api_key="none", max_retries=0).chat.completions
    history = [{"role": "system", "content": instructions}, {"role": "user", "content": question}]
    request = {"model": "gpt-4o", "tools": [{"type": "function", "function": {"name": "charge_card"}}]}
    while True:
        if mode == "stream":
            with client.stream(messages=history, **request) as events:
                reply = events.get_final_completion().choices[0].message
        else:
            reply = client.create(messages=history, **request).choices[0].message
        if not reply.tool_calls:
            return reply.content
        call = reply.tool_calls[0]
        function = {"name": call.function.name, "arguments": call.function.arguments}
        history.append({"role": "assistant", "tool_calls": [{"id": call.id, "type": "function", "function": function}]})
        history.append({"role": "tool", "tool_call_id": call.id, "content": charge(json.loads(function["arguments"]))})


def responses():
    import openai

    client, history = openai.OpenAI(api_key="none", max_retries=0).responses, [{"role": "user", "content": question}]
    request = {"model": "gpt-4o", "instructions": instructions, "tools": [{"type": "function", "name": "charge_card"}]}
    while (reply := client.create(input=history, **request)).output[0].type == "function_call":
        call = reply.output[0]
        result = charge(json.loads(call.arguments))
        history += [call, {"type": "function_call_output", "call_id": call.call_id, "output": result}]
    return reply.output_text


def anthropic():
    import anthropic

    client = anthropic.Anthropic(api_key="none", max_retries=0).messages
    history = [{"role": "user", "content": question}]
    request = {"model": "claude-haiku-4-5", "max_tokens": 99, "system": instructions}
    request["tools"] = [{"name": "charge_card", "input_schema": SCHEMA}]
    while True:
        if mode == "stream":
            with client.stream(messages=history, **request) as events:
                block = events.get_final_message().content[-1]
        else:
            block = client.create(messages=history, **request).content[-1]
        if block.type == "text":
            return block.text
        result = {"type": "tool_result", "tool_use_id": block.id, "content": charge(block.input)}
        history += [{"role": "assistant", "content": [block.model_dump(exclude_none=True)]}]
        history += [{"role": "user", "content": [result]}]


try:
    print("answer:", globals()[api]())
except Exception as error:
    print("failure:", type(error).__name__, getattr(error, "status_code", error))
