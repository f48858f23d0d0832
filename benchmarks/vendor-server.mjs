// A scripted server for Anthropic's and Gemini's APIs. If the task is `loop-N`, it asks for N calls of `add`, one in
// each reply, and then says "done".
// Usage: node vendor-server.mjs [PORT]    Listens on 127.0.0.1 and prints its port.
import { createServer } from 'node:http';
import { buffer } from 'node:stream/consumers';

const input = { a: 1, b: 2 };
const signature = (step) => Buffer.alloc(192, `step ${step} `).toString('base64');

// Requests grow to megabytes, so they are scanned and never parsed. Text inside a JSON string cannot match, because its
// quotes are escaped.
function count(body, marker) {
  let found = 0;
  for (let at = body.indexOf(marker); at >= 0; at = body.indexOf(marker, at + 1)) found++;
  return found;
}

function anthropicEvents(message) {
  const [block] = message.content;
  const [empty, delta] =
    block.type === 'text'
      ? [{ text: '' }, { type: 'text_delta', text: block.text }]
      : [{ input: {} }, { type: 'input_json_delta', partial_json: JSON.stringify(block.input) }];
  return [
    { type: 'message_start', message: { ...message, content: [], stop_reason: null } },
    { type: 'content_block_start', index: 0, content_block: { ...block, ...empty } },
    { type: 'content_block_delta', index: 0, delta },
    { type: 'content_block_stop', index: 0 },
    { type: 'message_delta', delta: { stop_reason: message.stop_reason, stop_sequence: null }, usage: { output_tokens: 1 } },
    { type: 'message_stop' },
  ].map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`);
}

function anthropic(body, calls) {
  const step = count(body, '"tool_result"');
  const block = step < calls ? { type: 'tool_use', id: `toolu_${step}`, name: 'add', input } : { type: 'text', text: 'done' };
  const message = {
    id: `msg_${step}`, type: 'message', role: 'assistant', model: /"model":"([^"]*)"/.exec(body)[1], content: [block],
    stop_reason: step < calls ? 'tool_use' : 'end_turn', stop_sequence: null,
    usage: { input_tokens: 1, cache_creation_input_tokens: 0, cache_read_input_tokens: 0, output_tokens: 1 },
  };
  if (!body.includes('"stream":true')) return ['application/json', JSON.stringify(message)];
  return ['text/event-stream', anthropicEvents(message).join('')];
}

function gemini(body, calls, model) {
  const step = count(body, '"functionResponse"');
  if (step > 0 && !body.includes(signature(step - 1))) throw new Error('the last call lacks its signature');
  const part = step < calls ? { functionCall: { id: `call_${step}`, name: 'add', args: input } } : { text: 'done' };
  const content = { role: 'model', parts: [{ ...part, thoughtSignature: signature(step) }] };
  return ['application/json', JSON.stringify({
    candidates: [{ content, finishReason: 'STOP', index: 0 }],
    usageMetadata: { promptTokenCount: 1, candidatesTokenCount: 1, totalTokenCount: 2 },
    modelVersion: model, responseId: `response_${step}`,
  })];
}

function answer(url, body) {
  const calls = Number(/"loop-(\d+)"/.exec(body)[1]);
  if (url === '/v1/messages') return anthropic(body, calls);
  return gemini(body, calls, /^\/v1beta\/models\/(.*):generateContent$/.exec(url)[1]);
}

const server = createServer({ keepAliveTimeout: 60_000 }, async (request, response) => {
  try {
    const [type, text] = answer(request.url, (await buffer(request)).toString());
    response.writeHead(200, { 'content-type': type }).end(text);
  } catch (error) {
    // A client would recover from a 400, and the workload would then measure something else.
    response.writeHead(404, { 'content-type': 'application/json' }).end(JSON.stringify({ error: { message: error.message } }));
  }
});
server.listen(Number(process.argv[2] ?? 0), '127.0.0.1', () => console.log(`${server.address().port}`));
