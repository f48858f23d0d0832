// Runs one workload on the JS Agents SDK and prints the same line of JSON as paddock_bench.
// Usage: node build/peers/bench.mjs WORKLOAD    compare.mjs puts a copy there, beside the SDK.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { appendFileSync, mkdtempSync, readdirSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

import { writeTree } from './tree.mjs';

process.env.OPENAI_AGENTS_DISABLE_TRACING = '1';
process.env.OPENAI_API_KEY = 'unused';

// Measuring

const cpuMs = () => (({ user, system }) => (user + system) / 1000)(process.cpuUsage());
const peakRssMib = () => process.resourceUsage().maxRSS / 1024;

async function measure(action) {
  const [wall, cpu] = [performance.now(), cpuMs()];
  await action();
  return { wall_ms: performance.now() - wall, cpu_ms: cpuMs() - cpu, peak_rss_mib: peakRssMib() };
}

async function repeat(times, action) {
  for (let i = 0; i < times; i++) await action();
}

/** Measures `times` calls, after a tenth as many to warm up. */
async function measureEach(times, action) {
  await repeat(times / 10, action);
  const total = await measure(() => repeat(times, action));
  return { ...total, wall_ms_each: total.wall_ms / times, cpu_ms_each: total.cpu_ms / times };
}

// Fixtures

function startNode(script, ...args) {
  const path = fileURLToPath(new URL(script, import.meta.url));
  return spawn(process.execPath, [path, ...args], { stdio: ['ignore', 'pipe', 'inherit'] });
}

async function firstLine(child) {
  for await (const chunk of child.stdout) return String(chunk).trim();
  throw new Error(`no output from ${child.spawnargs.join(' ')}`);
}

async function startModelServer() {
  const server = startNode('model-server.mjs');
  process.on('exit', () => server.kill());
  process.env.OPENAI_BASE_URL = `http://127.0.0.1:${await firstLine(server)}/v1`;
}

function scratchDir() {
  const dir = mkdtempSync(join(tmpdir(), 'peer-bench-'));
  process.on('exit', () => rmSync(dir, { recursive: true, force: true }));
  return dir;
}

function fileSizes(dir) {
  const entries = readdirSync(dir, { recursive: true, withFileTypes: true });
  const paths = entries.filter((e) => e.isFile()).map((e) => join(e.parentPath, e.name));
  return new Map(paths.map((path) => [path, statSync(path).size]));
}

const totalBytes = (files) => [...files].reduce((sum, [, size]) => sum + size, 0);

/** Returns a function that runs an agent with the `add` tool and checks the outcome. */
async function adder({ resultBytes = 1, stream = false } = {}) {
  const { Agent, run, tool } = await import('@openai/agents');
  const { z } = await import('zod');
  const add = tool({
    name: 'add',
    description: 'Add two numbers.',
    parameters: z.object({ a: z.number(), b: z.number() }),
    execute: ({ a, b }) => String(a + b).padEnd(resultBytes, 'x'),
  });
  return async (model, calls) => {
    const agent = new Agent({ name: 'bench', instructions: 'Add numbers.', model, tools: [add] });
    const result = await run(agent, 'go', { maxTurns: calls + 1, stream });
    if (stream) for await (const _ of result);
    assert.equal(result.finalOutput, 'done');
    assert.equal(result.newItems.length, 2 * calls + 1);
  };
}

async function sandbox() {
  const sdk = await import('@openai/agents/sandbox');
  const { UnixLocalSandboxClient } = await import('@openai/agents/sandbox/local');
  const store = scratchDir();
  const client = new UnixLocalSandboxClient({
    workspaceBaseDir: scratchDir(),
    snapshot: { type: 'local', baseDir: store },
  });
  return { ...sdk, client, store, create: (manifest) => client.create(new sdk.Manifest(manifest)) };
}

async function sandboxWithTree() {
  const { client, store, create } = await sandbox();
  const session = await create();
  writeTree(session.state.workspaceRootPath);
  return { client, store, session, save: () => client.serializeSessionState(session.state) };
}

async function execTrue(session, shell = { shell: '/bin/sh', login: false }) {
  assert.equal((await session.exec({ cmd: 'true', ...shell })).exitCode, 0);
}

// Workloads

async function cold() {
  const samples = [];
  await repeat(11, async () => {
    const start = performance.now();
    const child = startNode('bench.mjs', 'cold-child');
    const exited = once(child, 'exit');
    const { cpu_ms, peak_rss_mib } = JSON.parse(await firstLine(child));
    samples.push({ wall_ms: performance.now() - start, cpu_ms, peak_rss_mib });
    await exited;
  });
  return samples.sort((a, b) => a.wall_ms - b.wall_ms)[5];
}

async function coldChild() {
  assert.match(process.env.OPENAI_BASE_URL ?? '', /^http:\/\/127\.0\.0\.1:/, 'run "cold" instead');
  await (await adder())('loop-0', 0);
  return { cpu_ms: cpuMs(), peak_rss_mib: peakRssMib() };
}

async function turns(calls, stream = false) {
  const run = await adder({ resultBytes: 1024, stream });
  await repeat(5, () => run('loop-20', 20));
  const runs = Math.ceil(400 / calls);
  const total = await measure(() => repeat(runs, () => run(`loop-${calls}`, calls)));
  return { ...total, cpu_ms_per_turn: total.cpu_ms / (runs * (calls + 1)) };
}

async function dispatch() {
  const { Usage } = await import('@openai/agents');
  const [runs, calls] = [500, 10];
  const model = {
    async getResponse({ input }) {
      const step = Array.isArray(input) ? input.length >> 1 : 0;
      const item = step < calls
        ? { type: 'function_call', callId: `call_${step}`, name: 'add', arguments: '{"a":1,"b":2}' }
        : { type: 'message', role: 'assistant', content: [{ type: 'output_text', text: 'done' }] };
      return { usage: new Usage(), output: [{ ...item, status: 'completed' }] };
    },
  };
  const run = await adder();
  const { wall_ms_each, cpu_ms_each, ...total } = await measureEach(runs, () => run(model, calls));
  return { ...total, cpu_us_per_call: (1000 * cpu_ms_each) / calls };
}

async function concurrent(runs) {
  const run = await adder({ resultBytes: 1024 });
  await repeat(5, () => run('loop-20', 20));
  return measure(() => Promise.all(Array.from({ length: runs }, () => run('loop-4-delay-200', 4))));
}

async function hello() {
  const { run } = await import('@openai/agents');
  const { SandboxAgent, filesystem, shell, client } = await sandbox();
  const agent = new SandboxAgent({ name: 'bench', model: 'hello', capabilities: [filesystem(), shell()] });
  return measureEach(20, async () =>
    assert.match((await run(agent, 'go', { sandbox: { client } })).finalOutput, /Hello, world!/));
}

async function lifecycle() {
  const { create } = await sandbox();
  return measureEach(200, async () => {
    const session = await create();
    await execTrue(session);
    await session.close();
  });
}

async function exec(shell) {
  const session = await (await sandbox()).create();
  return measureEach(500, () => execTrue(session, shell));
}

async function readFile() {
  const { create, file } = await sandbox();
  const session = await create({ entries: { small: file({ content: 'x'.repeat(1024) }) } });
  return measureEach(50, async () => assert.equal((await session.readFile({ path: 'small' })).length, 1024));
}

async function materialise() {
  const { create, localDir } = await sandbox();
  process.chdir(scratchDir());
  writeTree('tree');
  let session;
  const result = await measure(async () => {
    session = await create({ entries: { tree: localDir({ src: 'tree' }) } });
  });
  assert.equal(totalBytes(fileSizes(session.state.workspaceRootPath)), 100e6);
  return result;
}

async function snapshot({ again = false } = {}) {
  const { store, session, save } = await sandboxWithTree();
  if (again) {
    await save();
    appendFileSync(join(session.state.workspaceRootPath, 'd0', 'f0'), 'x');
  }
  const before = fileSizes(store);
  const result = await measure(save);
  const after = fileSizes(store);
  const added = [...after].filter(([path]) => !before.has(path));
  return { ...result, new_bytes: totalBytes(added), stored_bytes: totalBytes(after) };
}

async function restore() {
  const { client, session, save } = await sandboxWithTree();
  const saved = JSON.stringify(await save());
  await session.close();
  let resumed;
  const result = await measure(async () => {
    resumed = await client.resume(await client.deserializeSessionState(JSON.parse(saved)));
  });
  assert.equal(totalBytes(fileSizes(resumed.state.workspaceRootPath)), 100e6);
  return result;
}

const workloads = {
  'cold': cold,
  'cold-child': coldChild,
  'turns-20': () => turns(20),
  'turns-200': () => turns(200),
  'turns-1000': () => turns(1000),
  'turns-20-stream': () => turns(20, true),
  'dispatch': dispatch,
  'concurrent-100': () => concurrent(100),
  'concurrent-1000': () => concurrent(1000),
  'hello': hello,
  'sandbox': lifecycle,
  'exec': exec,
  'exec-login': () => exec({ shell: '/bin/bash', login: true }),
  'read-file': readFile,
  'materialise': materialise,
  'snapshot': snapshot,
  'snapshot-again': () => snapshot({ again: true }),
  'restore': restore,
};

const workload = process.argv[2];
if (!Object.hasOwn(workloads, workload)) {
  console.error(`usage: node bench.mjs WORKLOAD\nworkloads: ${Object.keys(workloads).join(' ')}`);
  process.exit(2);
}
if (workload !== 'cold-child') await startModelServer();
const rounded = (_, value) => (typeof value === 'number' ? Number(value.toFixed(2)) : value);
console.log(JSON.stringify({ workload, ...(await workloads[workload]()) }, rounded));
process.exit(0); // The SDK leaves a 10 s timer running after each command.
