// Measures paddock beside its peers, and writes the tables and the chart of docs/performance.md, which gives the method.
import { join, resolve } from 'node:path';
import { parseArgs } from 'node:util';

import { paddockBench } from './programs.mjs';
import { bounds, clients, growth } from './sections/library.mjs';
import { projects } from './sections/projects.mjs';
import { sdk, workloads } from './sections/sdk.mjs';

const sections = { projects, sdk, clients, bounds, growth };

const usage = `Usage: node benchmarks/compare.mjs [OPTION...] [SECTION | WORKLOAD]...

The sections are ${Object.keys(sections).join(', ')}. By default they all run. Each rewrites its part of
docs/performance.md. A WORKLOAD, of those that paddock_bench lists, only prints its figures.

  --build DIR      The build folder, where the peers are installed too. By default, build.
  --rounds N       Each figure is the median of N rounds. By default, 3.
  --print-only     Leaves the page as it is.

For projects:
  --user NAME      The ordinary user who runs the programs. Root must give one, unless sudo does.
  --files N        Only projects of N files, a multiple of 100. Repeatable. It implies --print-only.
  --without-codex  Leaves out Codex CLI. It implies --print-only.
  --forks N        The most live forks. By default, 200. With 0, forks are not measured.`;

function wholeNumber(option, text, least, step = 1) {
  if (/^\d+$/.test(text) && text >= least && text % step === 0) return Number(text);
  throw new Error(`--${option} must be a ${step === 1 ? 'whole number' : `multiple of ${step}`}, at least ${least}, not "${text}"`);
}

async function main() {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      'build': { type: 'string', default: join(import.meta.dirname, '../build') },
      'rounds': { type: 'string', default: '3' },
      'print-only': { type: 'boolean' },
      'user': { type: 'string' },
      'files': { type: 'string', multiple: true },
      'without-codex': { type: 'boolean' },
      'forks': { type: 'string', default: '200' },
      'help': { type: 'boolean', short: 'h' },
    },
  });
  if (values.help) return console.log(usage);
  const sizes = values.files?.map((text) => wholeNumber('files', text, 100, 100)) ?? [100, 10_000, 100_000];
  const options = {
    build: resolve(values.build),
    rounds: wholeNumber('rounds', values.rounds, 1),
    write: !values['print-only'] && !values.files && !values['without-codex'],
    user: values.user,
    sizes: [...new Set(sizes)].sort((a, b) => a - b),
    withCodex: !values['without-codex'],
    forks: wholeNumber('forks', values.forks, 0),
  };

  const names = positionals.length > 0 ? positionals : Object.keys(sections);
  const shared = names.filter((name) => Object.hasOwn(workloads, name));
  if (shared.length > 0) await sdk({ ...options, write: false }, shared);
  for (const name of names.filter((one) => !shared.includes(one))) {
    if (Object.hasOwn(sections, name)) await sections[name](options);
    else console.log(JSON.stringify(await paddockBench(name, options)));
  }
}

try {
  await main();
} catch (error) {
  console.error(`compare.mjs: ${error.message}`);
  process.exitCode = 1;
}
process.exit(); // This ends the servers.
