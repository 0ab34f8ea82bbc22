# One exchange of each format, with the fields that become facts or text.
- url: api.openai.com/v1/chat/completions
  request:
    model: gpt-4o
    user: u
    stop: [x]
    reasoning_effort: low
    response_format: {type: json_object}
    metadata: {purpose: p, business_id: b}
    tools: [{type: function, function: {name: pay, description: d, parameters: {type: object}}}]
    messages:
      - {role: system, content: s}
      - {role: user, name: a, content: [{type: text, text: t}, {type: image_url, image_url: {url: "https://a.test/i"}}]}
      - {role: assistant, tool_calls: [{id: c, type: function, function: {name: pay, arguments: "{}"}}]}
      - {role: tool, tool_call_id: c, content: r}
  reply:
    {id: i, model: gpt-4o, service_tier: default, usage: {prompt_tokens: 1, completion_tokens: 1},
     choices: [{finish_reason: stop, message: {content: t, refusal: r, reasoning_content: r}}]}
- url: llm.test/v1/chat/completions
  request: {model: m, stream: true, messages: [{role: user, content: t}]}
  events:
    - {id: i, choices: [{index: 0, delta: {content: t, tool_calls: [{index: 0, id: c, function: {name: pay, arguments: a}}]}}]}
    - {error: {type: e, code: c, message: m}}
- url: api.openai.com/v1/responses
  request:
    {model: gpt-4o, instructions: s, previous_response_id: r, conversation: c, prompt: {id: p, version: "1"},
     input: [{role: user, content: t}, {type: function_call_output, call_id: c, output: o}]}
  reply:
    {id: i, status: incomplete, incomplete_details: {reason: r},
     output: [{type: reasoning, summary: [{text: t}]}, {type: function_call, call_id: c, name: pay, arguments: "{}"}]}
- url: api.openai.com/v1/embeddings
  request: {model: text-embedding-3-small, input: [t], encoding_format: float}
  reply: {model: m, usage: {prompt_tokens: 1}}
- url: api.openai.com/v1/images/generations
  request: {model: m, prompt: t}
  reply: {data: [{url: u}]}
- url: api.anthropic.com/v1/messages
  request:
    {model: claude, max_tokens: 9, system: s, metadata: {user_id: u},
     messages: [{role: user, content: [{type: tool_result, tool_use_id: c, content: r}, {type: image, source: {media_type: m, data: d}}]}]}
  reply:
    {id: i, model: m, stop_reason: tool_use, content: [{type: thinking, thinking: t}, {type: tool_use, id: c, name: pay, input: {a: b}}]}
- url: generativelanguage.googleapis.com/v1beta/models/gemini:generateContent
  request:
    {systemInstruction: {parts: [{text: s}]}, generationConfig: {responseMimeType: m, stopSequences: [x]},
     contents: [{role: user, parts: [{functionResponse: {name: pay, response: {a: b}}}, {fileData: {fileUri: u}}]}]}
  reply: {responseId: i, modelVersion: m, candidates: [{finishReason: STOP, content: {parts: [{functionCall: {name: pay, args: {a: b}}}]}}]}
- url: bedrock-runtime.us-east-1.amazonaws.com/model/m/converse
  request: {system: [{text: s}], messages: [{role: user, content: [{toolResult: {toolUseId: c, content: [{json: {a: b}}]}}]}]}
  reply: {stopReason: tool_use, output: {message: {content: [{toolUse: {toolUseId: c, name: pay, input: {a: b}}}]}}}
- url: bedrock-runtime.us-east-1.amazonaws.com/model/meta.llama/invoke
  request: {prompt: t}
  reply: {generation: t, stop_reason: stop}
- url: api.cohere.com/v2/chat
  request: {model: m, documents: [{data: d}], messages: [{role: user, content: t}]}
  reply: {id: i, finish_reason: COMPLETE, message: {tool_plan: p, content: [{type: text, text: t}]}}
- url: ollama.test/api/chat
  request: {model: m, stream: false, messages: [{role: user, content: t}]}
  reply: {model: m, done: true, done_reason: stop, message: {content: t, thinking: t}}
- url: mcp.test/mcp
  request: {jsonrpc: "2.0", id: i, method: tools/call, params: {name: pay, arguments: {a: b}}}
  reply: {jsonrpc: "2.0", id: i, result: {resultType: complete, content: [{type: text, text: t}]}}
- url: mcp.test/mcp
  request: {jsonrpc: "2.0", id: 1, method: resources/read, params: {uri: u}}
  reply: {jsonrpc: "2.0", id: 1, error: {code: 1, message: m}}
- url: agent.test/rpc
  request: {jsonrpc: "2.0", id: 1, method: SendMessage, params: {tenant: t, message: {messageId: m, contextId: c, parts: [{text: t}]}}}
  reply: {jsonrpc: "2.0", id: 1, result: {task: {id: t, status: {state: s}, artifacts: [{parts: [{data: {a: b}}]}]}}}
- url: db.test/docs/_search
  request: {query: {match: {text: t}}, post_filter: {term: {a: b}}}
  reply: {hits: {hits: [{_id: i, _score: 1, _source: {a: b}}]}}
- url: tool.test/send
  request: {to: [t], n: 1}
  reply: {status: s}
# Streams. Besides, a secret is split over each "<" and the ">" that follows it.
- url: api.openai.com/v1/chat/completions
  request: {model: m, stream: true}
  events:
    - {choices: [{delta: {content: "<"}}]}
    - {choices: [{delta: {content: ">", reasoning_content: "<"}}]}
    - {choices: [{delta: {reasoning_content: ">", tool_calls: [{index: 0, id: c, function: {name: f, arguments: "<"}}]}}]}
    - {choices: [{delta: {tool_calls: [{index: 0, function: {arguments: ">"}}]}}]}
- url: api.openai.com/v1/responses
  request: {model: m, stream: true}
  events:
    - {type: response.created, response: {id: i, model: m}}
    - {type: response.output_text.delta, output_index: 0, delta: "<"}
    - {type: response.output_text.delta, output_index: 0, delta: ">"}
    - {type: response.failed, response: {status: failed, error: {code: c, message: m}}}
- url: api.anthropic.com/v1/messages
  request: {model: m, stream: true}
  events:
    - {type: message_start, message: {id: i, model: m}}
    - {type: content_block_delta, index: 0, delta: {type: thinking_delta, thinking: "<"}}
    - {type: content_block_delta, index: 0, delta: {type: thinking_delta, thinking: ">"}}
    - {type: content_block_start, index: 1, content_block: {type: tool_use, id: c, name: f}}
    - {type: content_block_delta, index: 1, delta: {type: input_json_delta, partial_json: "<"}}
    - {type: content_block_delta, index: 1, delta: {type: input_json_delta, partial_json: ">"}}
    - {type: error, error: {type: t, message: m}}
- url: generativelanguage.googleapis.com/v1beta/models/gemini:streamGenerateContent
  request: {contents: []}
  events:
    - {candidates: [{content: {parts: [{text: "<"}]}}]}
    - {candidates: [{content: {parts: [{text: ">"}]}}], promptFeedback: {blockReason: r}}
- url: api.cohere.com/v2/chat
  request: {model: m, stream: true}
  events:
    - {type: content-delta, index: 0, delta: {message: {content: {text: "<"}}}}
    - {type: content-delta, index: 0, delta: {message: {content: {text: ">"}}}}
    - {type: message-end, delta: {finish_reason: ERROR, error: e}}
- url: ollama.test/api/chat
  request: {model: m, messages: []}
  lines: [{message: {content: "<"}}, {message: {content: ">"}}, {error: e}]
- url: bedrock-runtime.us-east-1.amazonaws.com/model/m/converse-stream
  request: {messages: []}
  frames:
    - [contentBlockDelta, {contentBlockIndex: 0, delta: {text: "<"}}]
    - [contentBlockDelta, {contentBlockIndex: 0, delta: {text: ">"}}]
    - [contentBlockStart, {contentBlockIndex: 1, start: {toolUse: {toolUseId: c, name: f}}}]
    - [messageStop, {stopReason: r}]
    - [modelStreamErrorException, {message: m}]
- url: bedrock-runtime.us-east-1.amazonaws.com/model/meta.llama/invoke-with-response-stream
  request: {prompt: t}
  frames: [[chunk, {generation: "<"}], [chunk, {generation: ">", stop_reason: r}]]
- url: mcp.test/mcp
  request: {jsonrpc: "2.0", id: 1, method: tools/call, params: {name: f}}
  events:
    - {jsonrpc: "2.0", method: notifications/message, params: {data: d}}
    - {jsonrpc: "2.0", id: 1, result: {isError: true, structuredContent: {a: b}}}
- url: agent.test/rpc
  request: {jsonrpc: "2.0", id: 1, method: SendStreamingMessage, params: {message: {parts: []}}}
  events:
    - {jsonrpc: "2.0", id: 1, result: {artifactUpdate: {taskId: t, artifact: {artifactId: a, parts: [{text: "<"}]}}}}
    - {jsonrpc: "2.0", id: 1, result: {artifactUpdate: {append: true, artifact: {artifactId: a, parts: [{text: ">"}]}}}}
- url: tool.test/generate_stream
  request: {inputs: t}
  events: [{token: {text: "<"}}, {token: {text: ">"}}]
# The agent's own spans. Each event has the span's attributes too.
- span:
    name: s
    status: {code: 2, message: m}
    attributes:
      {gen_ai.operation.name: chat, gen_ai.system: s, gen_ai.request.model: m, gen_ai.response.id: i, error.type: e,
       gen_ai.response.finish_reasons: [r], gen_ai.agent.name: a, gen_ai.prompt.name: p, gen_ai.conversation.id: c,
       gen_ai.input.messages: '[{"role":"user"}]', user.id: u, url.full: u, recipients: [team], count: 1}
- span:
    name: s
    attributes:
      {openinference.span.kind: TOOL, tool.name: f, tool.id: c, input.value: i, output.value: o, session.id: s,
       llm.input_messages.0.message.content: t, ai.prompt: p, traceloop.entity.input: i, exception.message: m}
