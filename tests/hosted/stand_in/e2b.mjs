// E2B: the control API, and under /sandbox the one address for all sandboxes.
import { demand, key, randomId } from './core.mjs';
import { openApi, protoJson } from './spec.mjs';

export default function (world, specs) {
  world.errorBody = (code, message) => ({ code, message });
  if (specs) {
    world.specs.push(
      openApi(`${specs}/e2b/openapi.yml`, (target) => !/^\/sandbox(\/|$)/.test(target) && target),
      openApi(`${specs}/e2b/envd.yaml`, (target) => target === '/sandbox/files' && '/files'),
    );
    const faultsOf = protoJson(`${specs}/e2b/process.proto`);
    world.specs.push(({ messages }) => messages?.flatMap(([type, message]) => faultsOf(type, message)));
  }

  const control = (pattern, handle, step) => {
    const checked = (exchange) => {
      demand(exchange.headers['x-api-key'] === key, 401, `Invalid API key ${exchange.headers['x-api-key']}`);
      const id = exchange.params?.id;
      return handle(exchange, id && demand(world.living.find((box) => box.id === id), 404, 'no such sandbox'));
    };
    world.route(pattern, checked, step);
  };
  const named = (box) => ({ templateID: box.request.templateID, sandboxID: box.id, clientID: 'c', envdVersion: '0.5.0' });
  const opened = (box) => ({ ...named(box), envdAccessToken: box.token, trafficAccessToken: box.trafficToken });
  const listed = (box) => ({
    ...named(box),
    ...{ cpuCount: 2, memoryMB: 512, diskSizeMB: 1024, state: box.state, metadata: box.request.metadata },
    ...{ startedAt: new Date().toISOString(), endAt: new Date(box.deadline).toISOString() },
  });

  const create = (exchange) => {
    const request = exchange.json;
    const listing = request.network?.denyOut?.includes('0.0.0.0/0') && request.network.allowOut;
    const egress = request.allow_internet_access === false ? 'none' : listing || 'full';
    const box = world.create(randomId(), { request, egress, token: randomId(), trafficToken: randomId(), tags: {} });
    box.lease((request.timeout ?? 15) * 1000);
    exchange.reply(opened(box), 201);
  };
  control('POST /sandboxes', create, 'create');
  control('POST /v2/sandboxes', create, 'create'); // newer than the specification; the SDK uses it
  control('GET /v2/sandboxes', ({ query }) => {
    const wanted = [...new URLSearchParams(query.metadata)];
    return world.living.filter((box) => wanted.every(([name, is]) => box.request.metadata?.[name] === is)).map(listed);
  });
  control('GET /sandboxes/:id', (exchange, box) => listed(box));
  control('DELETE /sandboxes/:id', (exchange, box) => box.delete().then(() => exchange.reply(undefined, 204)), 'delete');
  control('POST /sandboxes/:id/timeout', (exchange, box) => {
    world.renew(box, exchange.json.timeout * 1000);
    exchange.reply(undefined, 204);
  });
  control('POST /sandboxes/:id/pause', async (exchange, box) => {
    demand(box.state === 'running', 409, 'the sandbox is already paused');
    await box.pause();
    exchange.reply(undefined, 204);
  });
  control('POST /sandboxes/:id/connect', (exchange, box) => {
    const status = box.state === 'paused' ? 201 : 200;
    box.start();
    box.lease(exchange.json.timeout * 1000);
    exchange.reply(opened(box), status);
  });

  const boxFor = ({ headers }) => {
    const box = world.boxes.get(headers['e2b-sandbox-id']);
    return demand(box?.state === 'running' && box, 502, 'The sandbox was not found');
  };
  const daemon = (pattern, handle, step) => {
    const checked = (exchange) => {
      const box = boxFor(exchange);
      demand(exchange.headers['e2b-sandbox-port'] === '49983', 502, 'the port is closed');
      demand(exchange.headers['x-access-token'] === box.token, 401, 'wrong access token');
      return handle(exchange, box);
    };
    world.route(pattern.replace(' ', ' /sandbox'), checked, step);
  };
  const framed = (flags, message) => {
    const frame = Buffer.from(`.....${JSON.stringify(message)}`);
    frame.writeUInt32BE(frame.length - 5, frame.writeUInt8(flags));
    return frame;
  };

  const start = async (exchange, box) => {
    demand(exchange.headers['content-type'] === 'application/connect+json', 415, 'a stream needs its own type');
    demand(exchange.body.readUInt32BE(1) === exchange.body.length - 5, 400, 'the envelope has the wrong length');
    const request = JSON.parse(exchange.body.subarray(5));
    const { process, pty, tag, stdin = true } = request;
    const job = box.spawn([process.cmd, ...(process.args ?? [])], { terminal: pty?.size, input: stdin });
    box.tags[tag] = job;
    exchange.messages = [['StartRequest', request]];
    const write = exchange.stream('application/connect+json');
    const tell = (event) => {
      exchange.messages.push(['StartResponse', { event }]);
      write(framed(0, { event }));
    };
    tell({ start: { pid: box.jobs.size } });
    const code = await job.follow((stream, bytes) => tell({ data: { [pty ? 'pty' : stream]: bytes.toString('base64') } }));
    tell({ end: { ...(code && { exitCode: code }), exited: true, status: `exit status ${code}` } });
    write(framed(2, {}));
  };
  daemon('POST /process.Process/Start', start, 'exec');
  const actions = {
    SendInput: (job, { input }) => job.input(Buffer.from(input.pty ?? input.stdin, 'base64')),
    SendSignal: (job) => job.kill(),
  };
  for (const [name, act] of Object.entries(actions)) {
    daemon(`POST /process.Process/${name}`, async (exchange, box) => {
      exchange.messages = [[`${name}Request`, exchange.json]];
      const job = box.tags[exchange.json.process.tag];
      await act(demand(job?.code === null && job, 404, 'no such process'), exchange.json);
      return {};
    });
  }

  const upload = async (exchange, box) => {
    const file = exchange.headers['content-type'].startsWith('multipart') && (await exchange.form()).get('file');
    const path = exchange.query.path ?? file.name;
    await world.upload(box, path, file ? await file.bytes() : exchange.body);
    return [{ path, name: path.split('/').pop(), type: 'file' }];
  };
  daemon('POST /files', upload, 'upload');
  daemon('GET /files', ({ query }, box) => world.download(box, query.path));

  world.route('GET /sandbox*', (exchange) => {
    const box = boxFor(exchange);
    const open = box.request.network?.allowPublicTraffic !== false;
    demand(open || exchange.headers['e2b-traffic-access-token'] === box.trafficToken, 403, 'no traffic token');
    return world.forward(exchange, box, exchange.headers['e2b-sandbox-port'], exchange.params.rest || '/');
  });
}
