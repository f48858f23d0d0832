// The server's side of OpenAI's Responses API, for scripted models.
import { once } from 'node:events';
import { createServer } from 'node:http';

export const message = (text) => ({
  type: 'message', id: 'msg_final', role: 'assistant', status: 'completed',
  content: [{ type: 'output_text', text, annotations: [], logprobs: [] }],
});
export const call = (type, step, fields) =>
  ({ type, id: `item_${step}`, call_id: `call_${step}`, status: 'completed', ...fields });
export const functionCall = (step, name, args) =>
  call('function_call', step, { name, arguments: JSON.stringify(args) });

const response = (model, item) => ({
  id: `resp_${item.id}`, object: 'response', created_at: 0, status: 'completed', model,
  output: [item], error: null, incomplete_details: null, instructions: null, metadata: {},
  tools: [], tool_choice: 'auto', parallel_tool_calls: true, temperature: 1, top_p: 1,
  usage: {
    input_tokens: 1, input_tokens_details: { cached_tokens: 0, cache_write_tokens: 0 },
    output_tokens: 1, output_tokens_details: { reasoning_tokens: 0 }, total_tokens: 2,
  },
});

function* events(completed) {
  const [item] = completed.output;
  const at = { item_id: item.id, output_index: 0 };
  const added = (empty) =>
    ['output_item.added', { output_index: 0, item: { ...item, status: 'in_progress', ...empty } }];

  yield ['created', { response: { ...completed, status: 'in_progress', output: [], usage: undefined } }];
  if (item.type === 'message') {
    const [part] = item.content;
    const inPart = { ...at, content_index: 0 };
    yield added({ content: [] });
    yield ['content_part.added', { ...inPart, part: { ...part, text: '' } }];
    yield ['output_text.delta', { ...inPart, delta: part.text, logprobs: [] }];
    yield ['output_text.done', { ...inPart, text: part.text, logprobs: [] }];
    yield ['content_part.done', { ...inPart, part }];
  } else if (item.type === 'function_call') {
    yield added({ arguments: '' });
    yield ['function_call_arguments.delta', { ...at, delta: item.arguments }];
    yield ['function_call_arguments.done', { ...at, name: item.name, arguments: item.arguments }];
  } else {
    yield added();
  }
  yield ['output_item.done', { output_index: 0, item }];
  yield ['completed', { response: completed }];
}

function eventStream(completed) {
  return Array.from(events(completed), ([name, fields], sequence_number) => {
    const type = `response.${name}`;
    return `event: ${type}\ndata: ${JSON.stringify({ type, sequence_number, ...fields })}\n\n`;
  }).join('');
}

function send(res, status, contentType, text) {
  res.writeHead(status, { 'content-type': contentType }).end(text);
}

function fail(res, status, text) {
  const error = { type: 'invalid_request_error', message: text, param: null, code: null };
  send(res, status, 'application/json', JSON.stringify({ error }));
}

async function answer(script, req, res, body) {
  if (req.method !== 'POST' || req.url !== '/v1/responses') return fail(res, 404, 'not found');
  const model = /"model"\s*:\s*"([^"]*)"/.exec(body)?.[1];
  const completed = response(model, await script(model, body));
  if (/"stream"\s*:\s*true/.test(body)) send(res, 200, 'text/event-stream', eventStream(completed));
  else send(res, 200, 'application/json', JSON.stringify(completed));
}

/** Listens on loopback, and gives the port. `script(model, body)` gives the one item of each reply. */
export async function serveResponses(script, port = 0) {
  const server = createServer({ keepAliveTimeout: 60_000 }, (req, res) => {
    const chunks = [];
    req.on('data', (chunk) => chunks.push(chunk));
    req.on('end', () =>
      answer(script, req, res, Buffer.concat(chunks).toString()).catch((error) => fail(res, 400, error.message)));
  });
  await once(server.listen({ host: '127.0.0.1', port, backlog: 4096 }), 'listening');
  return server.address().port;
}
