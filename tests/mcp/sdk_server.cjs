// A server of revision 2026-07-28 on the official TypeScript SDK: sdk_server.cjs SDK-FOLDER [PORT LOG]
// With a port it serves HTTP on 127.0.0.1, and appends each message that it gets to LOG. Otherwise it serves stdio.
const fs = require('node:fs');
const http = require('node:http');
const { Readable } = require('node:stream');

const [folder, port, log] = process.argv.slice(2);
const sdk = require(`${folder}/dist/index.cjs`);

const text = (words) => ({ content: [{ type: 'text', text: words }] });
const taking = (properties = {}) => ({ inputSchema: sdk.fromJsonSchema({ type: 'object', properties }) });
let grown = false;
let waits = 'none';
let handler;

function build() {
  const server = new sdk.McpServer(
    { name: 'sdk', version: '2' },
    {
      instructions: 'Be brief.',
      capabilities: { tools: { listChanged: true }, resources: { subscribe: true } },
      cacheHints: { 'tools/list': { ttlMs: 3600000, cacheScope: 'private' } },
    },
  );
  const addGrown = () => server.registerTool('grown', taking(), () => text('grown ran'));
  if (grown) addGrown();

  const place = { region: { type: 'string', 'x-mcp-header': 'Region' }, floor: { type: 'integer', 'x-mcp-header': 'Floor' } };
  server.registerTool('locate', taking(place), (args) => ({ ...text('located'), structuredContent: args }));
  server.registerTool('steps', taking(), async (_, { mcpReq }) => {
    for (const progress of [1, 2, 3]) {
      await mcpReq.notify({ method: 'notifications/progress', params: { progressToken: mcpReq._meta.progressToken, progress } });
    }
    return text('stepped');
  });
  server.registerTool('greet', taking(), (_, { mcpReq }) => {
    const who = sdk.acceptedContent(mcpReq.inputResponses, 'who');
    if (who) return text(`${who.greeting} ${who.name}`);
    const properties = { name: { type: 'string' }, greeting: { type: 'string', default: 'Hello' } };
    const form = sdk.inputRequired.elicit({ message: 'Who?', requestedSchema: { type: 'object', properties } });
    return sdk.inputRequired({ inputRequests: { who: form } });
  });
  server.registerTool('wait', taking(), async (_, { mcpReq }) => {
    await mcpReq.notify({ method: 'notifications/progress', params: { progressToken: mcpReq._meta.progressToken, progress: 0 } });
    if (!mcpReq.signal.aborted) await new Promise((done) => mcpReq.signal.addEventListener('abort', done));
    waits = 'cancelled';
    return text('late');
  });
  server.registerTool('waits', taking(), () => text(waits));
  server.registerTool('change', taking(), async () => {
    grown = true;
    if (handler) {
      handler.notify.toolsChanged();
      handler.notify.resourceUpdated('note://one');
    } else {
      addGrown();
      await server.server.sendResourceUpdated({ uri: 'note://one' });
    }
    return text('changed');
  });
  server.registerResource('one', 'note://one', {}, (uri) => ({ contents: [{ uri: uri.href, text: 'first' }] }));
  server.registerPrompt('привет', {}, () => ({ messages: [{ role: 'user', content: { type: 'text', text: 'Hi' } }] }));
  return server;
}

async function serve(request, response) {
  const body = Buffer.concat(await request.toArray());
  if (body.length) fs.appendFileSync(log, `${body}\n`);
  const hangUp = new AbortController();
  response.on('close', () => hangUp.abort());
  const init = { method: request.method, headers: request.headers, body: body.length ? body : undefined, signal: hangUp.signal };
  const answer = await handler.fetch(new Request(`http://127.0.0.1:${port}${request.url}`, init));
  response.writeHead(answer.status, Object.fromEntries(answer.headers));
  if (!answer.body) return response.end();
  Readable.fromWeb(answer.body).on('error', () => response.destroy()).pipe(response);
}

if (port) {
  handler = sdk.createMcpHandler(build, { legacy: 'reject' });
  http.createServer(serve).listen(Number(port), '127.0.0.1');
} else {
  require(`${folder}/dist/stdio.cjs`).serveStdio(build, { legacy: 'reject' });
}
