// The same workloads on paddock, on the JS Agents SDK and on the operating system alone, in turn.
import { join } from 'node:path';

import { chart } from '../chart.mjs';
import { Table, median, show, writeImage } from '../page.mjs';
import { installPeers, pinned } from '../peers/install.mjs';
import { jsonLine, paddockBench } from '../programs.mjs';

const each = { wall_ms_each: 'Wall, ms' };
const wall = { wall_ms: 'Wall, ms' };
const turn = { cpu_ms_per_turn: 'CPU, ms' };
const memory = { peak_rss_mib: 'Peak memory, MiB' };

// A workload on which the SDK takes more than some seconds runs once.
export const workloads = {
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

async function compare(name, kit, options) {
  const { what, figures, floor, once } = workloads[name];
  const lines = { paddock: [], sdk: [], floor: [] };
  for (let round = 0; round < options.rounds; round++) {
    lines.paddock.push(await paddockBench(name, options));
    if (floor) lines.floor.push(await paddockBench(`floor-${floor}`, options));
    if (round === 0 || !once) lines.sdk.push(jsonLine(process.execPath, [join(kit, 'bench.mjs'), name]));
  }
  return Object.entries(figures).map(([key, figure], index) => {
    const [paddock, sdk] = [median(lines.paddock, key), median(lines.sdk, key)];
    const lead = index === 0;
    const cells = [lead ? `\`${name}\`` : '', lead ? what : '', figure, show(paddock), show(sdk) + (once ? '*' : ''),
                   show(sdk / paddock), floor && lead ? `${show(median(lines.floor, key))} (\`${floor}\`)` : ''];
    return { name, ratio: sdk / paddock, label: show(sdk / paddock), cells };
  });
}

export async function sdk(options, names = Object.keys(workloads)) {
  const kit = installPeers(options.build, '@openai/agents', 'zod');
  const table = new Table('Workload', 'What it is', 'Figure', 'paddock', 'JS SDK', 'Ratio', 'Floor');
  const bars = [];
  for (const name of names) {
    const rows = await compare(name, kit, options);
    for (const row of rows) table.add(...row.cells);
    bars.push(rows[0]);
  }
  table.publish('sdk', options, `\`@openai/agents\` ${pinned['@openai/agents']} on Node ${process.versions.node}`);
  if (options.write) writeImage('performance.svg', chart(bars));
}
