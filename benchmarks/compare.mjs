// Runs workloads on paddock, on the JS Agents SDK and on the operating system alone, in turn, and prints a table.
// Usage: node benchmarks/compare.mjs PEER_KIT [WORKLOAD...]
//
// PEER_KIT is a folder with bench.mjs and model-server.mjs, after `npm install`. Without a WORKLOAD it runs them all,
// and rewrites the table and the chart of docs/performance.md. A workload that only paddock has, such as `soak`, prints
// its own line. The workload `clients` prints a table of a turn's CPU on each of paddock's model clients.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { chart } from './chart.mjs';

const each = { wall_ms_each: 'Wall, ms' };
const wall = { wall_ms: 'Wall, ms' };
const turn = { cpu_ms_per_turn: 'CPU, ms' };
const memory = { peak_rss_mib: 'Peak memory, MiB' };

// A workload on which the SDK takes more than some seconds runs once.
const workloads = {
  cold: { what: 'From starting a process to its first answer', figures: wall },
  dispatch: { what: 'A turn with one tool call and an in-process model', figures: { cpu_us_per_call: 'CPU, µs' } },
  'turns-20': { what: 'A turn over HTTP, in a run of 20 with 1 kB results', figures: turn },
  'turns-20-stream': { what: 'The same, streamed', figures: turn },
  'turns-200': { what: 'A turn in a run of 200', figures: turn },
  'turns-1000': { what: 'A turn in a run of 1,000', figures: turn, once: true },
  'concurrent-100': { what: '100 runs at once, each of five 200 ms replies', figures: { ...wall, ...memory } },
  'concurrent-1000': { what: '1,000 of them', figures: { ...wall, ...memory } },
  hello: { what: 'A whole run that writes a Python script and runs it', figures: each },
  sandbox: { what: 'Create a sandbox, run a command, close', figures: each, floor: 'bwrap', once: true },
  exec: { what: '`sh -c true` in a live sandbox', figures: each, floor: 'spawn' },
  'exec-login': { what: 'The same in a login shell', figures: each },
  'read-file': { what: 'Read 1 kB from a sandbox', figures: each },
  materialise: { what: 'A sandbox from a folder of 10,000 files, 100 MB', figures: wall, floor: 'cp' },
  snapshot: { what: "Its first snapshot; paddock's is synced to disk", figures: wall, floor: 'tar-create', once: true },
  'snapshot-again': { what: 'Another, after one byte has changed', figures: { ...wall, new_bytes: 'New bytes' }, once: true },
  restore: { what: 'A new sandbox from the snapshot', figures: wall, floor: 'tar-extract', once: true },
};

const [kit, ...chosen] = process.argv.slice(2);
if (!kit) throw new Error('usage: node benchmarks/compare.mjs PEER_KIT [WORKLOAD...]');
const root = join(import.meta.dirname, '..');
const bench = process.env.PADDOCK_BENCH ?? join(root, 'build/bin/paddock_bench');

/** Starts a server that ends with this process, and gives the port that it prints. */
async function serve(...words) {
  const server = spawn(process.execPath, words, { stdio: ['ignore', 'pipe', 'inherit'] });
  process.on('exit', () => server.kill());
  const [port] = await once(server.stdout, 'data');
  return String(parseInt(port));
}

const run = (program, words, env) => JSON.parse(execFileSync(program, words, { env, stdio: ['ignore', 'pipe', 'inherit'] }));
const vendors = `http://127.0.0.1:${await serve(join(import.meta.dirname, 'vendor-server.mjs'))}`;
const ours = (name, port) =>
  run(bench, [name], { ...process.env, OPENAI_BASE_URL: `http://127.0.0.1:${port}/v1`, OPENAI_API_KEY: 'unused',
                       ANTHROPIC_BASE_URL: vendors, GOOGLE_GEMINI_BASE_URL: vendors });
const median = (lines, key) => lines.map((line) => line[key]).sort((a, b) => a - b)[lines.length >> 1];
const show = (value) => Number(value.toPrecision(3)).toLocaleString('en', { maximumFractionDigits: 6 });

function compare(name, port) {
  const { what, figures, floor, once: slow } = workloads[name];
  const lines = { paddock: [], sdk: [], floor: [] };
  for (let round = 0; round < 3; round++) {
    lines.paddock.push(ours(name, port));
    if (floor) lines.floor.push(ours(`floor-${floor}`, port));
    if (round === 0 || !slow) lines.sdk.push(run(process.execPath, [join(kit, 'bench.mjs'), name]));
  }
  return Object.entries(figures).map(([key, figure], index) => {
    const [paddock, sdk] = [median(lines.paddock, key), median(lines.sdk, key)];
    const lead = index === 0;
    const cells = [lead ? `\`${name}\`` : '', lead ? what : '', figure, show(paddock), show(sdk) + (slow ? '*' : ''),
                   show(sdk / paddock), floor && lead ? `${show(median(lines.floor, key))} (\`${floor}\`)` : ''];
    return { name, lead, ratio: sdk / paddock, label: show(sdk / paddock), text: `| ${cells.join(' | ')} |` };
  });
}

function compareClients(port) {
  console.log('| Workload | Responses, ms | Anthropic, ms | Ratio | Gemini, ms | Ratio |\n|---|---|---|---|---|---|');
  for (const name of ['turns-20', 'turns-1000']) {
    const names = [name, `${name}-anthropic`, `${name}-gemini`];
    const rounds = Array.from({ length: 5 }, () => names.map((one) => ours(one, port)));
    const [responses, ...others] = names.map((_, i) => median(rounds.map((round) => round[i]), 'cpu_ms_per_turn'));
    const figures = [responses, ...others.flatMap((other) => [other, other / responses])];
    console.log(`| \`${name}\` | ${figures.map(show).join(' | ')} |`);
  }
}

const port = await serve(join(kit, 'model-server.mjs'));
const head = '| Workload | What it is | Figure | paddock | JS SDK | Ratio | Floor |\n|---|---|---|---|---|---|---|';
const rows = [];
for (const name of chosen.length > 0 ? chosen : Object.keys(workloads)) {
  if (name === 'clients') {
    compareClients(port);
    continue;
  }
  if (!Object.hasOwn(workloads, name)) {
    const relay = name.startsWith('soak') && (await serve(join(import.meta.dirname, 'faulty-relay.mjs'), port));
    console.log(JSON.stringify(ours(name, relay || port)));
    continue;
  }
  if (rows.length === 0) console.log(head);
  for (const row of compare(name, port)) console.log(rows[rows.push(row) - 1].text);
}

if (chosen.length === 0) {
  const page = join(root, 'docs/performance.md');
  const table = `${[head, ...rows.map((row) => row.text)].join('\n')}\n`;
  writeFileSync(page, readFileSync(page, 'utf8').replace(/^\| Workload \| What it is \| Figure .*\n(\|.*\n)+/m, () => table));
  writeFileSync(join(root, 'docs/images/performance.svg'), chart(rows.filter((row) => row.lead)));
}
process.exit(0);
