// Cloudflare. Requests go to the real bridge, from the npm package; what stands in is the Workers runtime and the
// containers behind it. The terminal's WebSocket cannot pass through it outside that runtime.
import { registerHooks } from 'node:module';
import path from 'node:path';
import { pathToFileURL } from 'node:url';

import { attach, demand, key, randomId } from './core.mjs';

async function loadBridge() {
  const sources = {
    'cloudflare:workers': `export class DurableObject {}; export class RpcTarget {}; export class WorkerEntrypoint {};
                           export const env = { Sandbox: {}, WarmPool: {} }, tracing = undefined;`,
    '@cloudflare/containers': `export class Container {}; export class ContainerProxy {}; export function switchPort() {};
                               export const getContainer = (binding, id) => binding.get(id);`,
  };
  const asUrl = (source) => ({ url: `data:text/javascript,${encodeURIComponent(source)}`, shortCircuit: true });
  registerHooks({ resolve: (name, context, next) => (name in sources ? asUrl(sources[name]) : next(name, context)) });
  const file = path.join(process.env.PADDOCK_NODE_MODULES, '@cloudflare/sandbox/dist/bridge/index.js');
  return (await import(pathToFileURL(file))).bridge({});
}

export default async function (world) {
  const bridge = await loadBridge();
  const sleepAfter = 600_000;
  const running = (id) => world.living.find((box) => box.id === id);

  const container = (box) => ({
    configure: async () => {},
    async execWithSessionToken(command, session, options) {
      command === 'true' ? world.renew(box, sleepAfter) : box.lease(sleepAfter);
      const exitCode = await box.spawn(['bash', '-c', command]).follow((name, bytes) => options?.onOutput(name, `${bytes}`));
      options?.onComplete({ exitCode });
    },
    writeFile: (file, base64) => world.upload(box, file, Buffer.from(base64, 'base64')),
    async readFileStream(file) {
      const bytes = await world.download(box, file).catch((error) => {
        throw Object.assign(error, { code: 'FILE_NOT_FOUND' });
      });
      const events = [{ type: 'metadata', isBinary: true, encoding: 'base64', size: bytes.length }];
      for (let at = 0; at < bytes.length; at += 65536) events.push({ type: 'chunk', data: bytes.toString('base64', at, at + 65536) });
      return ReadableStream.from([...events, { type: 'complete' }].map((event) => Buffer.from(`data: ${JSON.stringify(event)}\n\n`)));
    },
    async createSession() {
      box.sessions.push(randomId());
      return { id: box.sessions.at(-1) };
    },
    deleteSession: async (sessionId) => ({ success: true, sessionId }),
    callTunnels: async (method, [port]) => ({ port, url: `${world.url}/tunnel/${box.id}/${port}/` }),
    destroy: () => box.delete(),
  });
  const pool = {
    configure() {},
    getContainer: (id) => (running(id) ?? world.create(id, { egress: 'full', request: {}, sessions: [] })).id,
    lookupContainer: (id) => running(id)?.id,
    reportStopped() {},
  };
  const env = {
    SANDBOX_API_KEY: key,
    Sandbox: { get: (id) => container(world.boxes.get(id)) },
    WarmPool: { idFromName: (name) => name, get: () => pool },
  };

  const pass = async (exchange) => {
    const { method, url, headers, body } = exchange;
    const response = await bridge.fetch(new Request(url, { method, headers, body: body.length > 0 ? body : null }), env);
    if (response.headers.get('content-type') !== 'text/event-stream') {
      return exchange.reply(await response.bytes(), response.status);
    }
    const write = exchange.stream('text/event-stream');
    for await (const piece of response.body) write(piece);
  };
  world.route('GET /v1/sandbox/:id/running', pass, 'create');
  world.route('POST /v1/sandbox/:id/exec', pass, 'exec');
  world.route('PUT /v1/sandbox/:id/file/*', pass, 'upload');
  world.route('DELETE /v1/sandbox/:id', pass, 'delete');
  world.route('WS /v1/sandbox/:id/pty', ({ params, query, headers }) => {
    demand(headers.authorization === `Bearer ${key}`, 401, 'Unauthorized');
    const box = demand(running(params.id), 502, 'no container');
    demand(box.sessions.includes(query.session), 502, 'no such session');
    return (socket) => {
      socket.send(JSON.stringify({ type: 'ready' }));
      attach(socket, box.spawn(['bash', '--norc'], { terminal: { cols: 80, rows: 24 } }), (code) => ({ type: 'exit', code }));
    };
  });
  world.route('ANY /v1/*', pass);
  world.route('GET /tunnel/:id/:port/*', (exchange) => {
    return world.forward(exchange, running(exchange.params.id), exchange.params.port, `/${exchange.params.rest}`);
  });
}
