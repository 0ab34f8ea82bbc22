"""Each official SDK makes one call with its retries on. Prints the class and the message of its error."""

import json

import anthropic
import botocore.session
import openai
from google import genai

ASKED = [{"role": "user", "content": "hi"}]
bedrock = botocore.session.get_session().create_client(
    "bedrock-runtime", "us-east-1", aws_access_key_id="id", aws_secret_access_key="secret"
)
gemini = genai.Client(api_key="none", http_options={"retry_options": {"attempts": 3}})
calls = [
    lambda: openai.OpenAI(api_key="none").chat.completions.create(model="gpt-4o", messages=ASKED, stream=True),
    lambda: anthropic.Anthropic(api_key="none").messages.create(model="claude", max_tokens=9, messages=ASKED),
    lambda: gemini.models.generate_content(model="gemini-2.5-flash", contents="hi"),
    lambda: bedrock.converse(modelId="amazon.nova-lite-v1:0", messages=[{"role": "user", "content": [{"text": "hi"}]}]),
]


def error_of(call):
    try:
        call()
    except Exception as error:
        return [type(error).__name__, str(error)]


print(json.dumps([error_of(call) for call in calls]))
