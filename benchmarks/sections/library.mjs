// The sections that measure the library with no peer.
import { Table, median, show } from '../page.mjs';
import { paddockBench } from '../programs.mjs';

/** A turn's CPU time on each model client. */
export async function clients(options) {
  const table = new Table('Workload', 'Responses, ms', 'Anthropic, ms', 'Ratio', 'Gemini, ms', 'Ratio');
  for (const name of ['turns-20', 'turns-1000']) {
    const samples = { [name]: [], [`${name}-anthropic`]: [], [`${name}-gemini`]: [] };
    for (let round = 0; round < options.rounds; round++) {
      for (const [workload, lines] of Object.entries(samples)) lines.push(await paddockBench(workload, options));
    }
    const [responses, ...others] = Object.values(samples).map((lines) => median(lines, 'cpu_ms_per_turn'));
    table.add(`\`${name}\``, ...[responses, ...others.flatMap((other) => [other, other / responses])].map(show));
  }
  table.publish('clients', options);
}

const peak = (line) => `${show(line.peak_rss_mib)} MiB at the peak`;
const each = (line) => `${show(line.wall_ms_each)} ms`;
const waits = (line) => `${show(line.wall_ms)} ms; ${show(line.worst_ms)} ms at worst`;

const extremes = [
  ['concurrent-10000', '10,000 runs at once', (line) => `${show(line.wall_ms / 1000)} s; ${peak(line)}`],
  ['sandbox-allowlist', '`sandbox`, with the egress proxy', each],
  ['cancel-model', 'Cancelling during a model call, 21 times', waits],
  ['cancel-command', 'Cancelling a pipeline with a detached child, 21 times', waits],
  ['flood', 'A command prints 1 GB', (line) => `${peak(line)}; the model gets ${show(line.bytes_to_model / 1000)} kB`],
  ['big-file', 'A snapshot and restore of one 2 GiB file', peak],
];

/** Time and memory under extreme loads. */
export async function bounds(options) {
  const table = new Table('Workload', 'What it is', 'Result');
  for (const [name, what, result] of extremes) table.add(`\`${name}\``, what, result(await paddockBench(name, options)));
  table.publish('bounds', { ...options, rounds: 1 });
}

/** The tree workloads at two sizes. */
export async function growth(options) {
  const table = new Table('Workload', '10,000 files, ms', '100,000 files, ms', 'Growth');
  for (const name of ['materialise', 'snapshot', 'snapshot-again', 'restore']) {
    const small = (await paddockBench(name, options)).wall_ms;
    const large = (await paddockBench(`${name}-x10`, options)).wall_ms;
    table.add(`\`${name}\``, ...[small, large, large / small].map(show));
  }
  table.publish('growth', { ...options, rounds: 1 });
}
