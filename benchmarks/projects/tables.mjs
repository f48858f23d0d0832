// Turns the samples of projects/measure.mjs into tables, with each ratio beside its target.
import { Table, median, show } from '../page.mjs';

/** The size of project for which the targets are set, unless one says otherwise. */
const targetFiles = 100_000;

const atMost = (limit) => ({ text: `at most ${limit}`, holds: (value) => value <= limit });
const under = (limit) => ({ text: `under ${limit}`, holds: (value) => value < limit });

/** The target, and whether the values meet it if there are any. */
function verdict(target, values) {
  if (!target) return '';
  if (values.length === 0) return target.text;
  return `${target.text}: ${values.every(target.holds) ? 'met' : '**missed**'}`;
}

/** Gives functions for the median and the greatest value of a figure, on one size of project. */
function figuresOf(samples, files) {
  const named = (...names) => samples.filter((sample) => sample.files === files && names.includes(sample.name));
  return {
    get: (name, key = 'wall_ms') => median(named(name), key),
    most: (key, ...names) => Math.max(...named(...names).map((sample) => sample[key])),
  };
}

const stepRows = (what, name, key) => [
  [`${what}, ms`, ({ get }) => get(name, key)],
  ['… over that on 100 files', ({ get }, smallest) => get(name, key) / smallest.get(name, key), atMost(2)],
];

const addedRows = (what, key) => [
  [`Twenty runs add to the state folder, ${what}, kB`, ({ get }) => get('added', key) / 1000],
  ["… over the project's", ({ get }) => get('added', key) / get('project', key), under(0.01)],
];

const projectRows = [
  ['`cp -a`, ms', ({ get }) => get('cp')],
  ['`find`, ms', ({ get }) => get('find')],
  ['The first start, ms', ({ get }) => get('first', 'start_ms')],
  ['… over `cp -a`', ({ get }) => get('first', 'start_ms') / get('cp'), atMost(1.5)],
  ['A later start, ms', ({ get }) => get('later', 'start_ms')],
  ['… over `find`', ({ get }) => get('later', 'start_ms') / get('find'), atMost(3)],
  ...stepRows('A step that appends, median', 'later', 'step_ms'),
  ...stepRows('A step that appends, mean', 'later', 'mean_step_ms'),
  ...stepRows('A step of the mixture, median', 'mixture', 'step_ms'),
  ...stepRows('A step of the mixture, mean', 'mixture', 'mean_step_ms'),
  ["The first run's exit, ms", ({ get }) => get('first', 'exit_ms')],
  ['… over `find`', ({ get }) => get('first', 'exit_ms') / get('find'), atMost(1)],
  ['A later exit, ms', ({ get }) => get('later', 'exit_ms')],
  ['… over `find`', ({ get }) => get('later', 'exit_ms') / get('find'), atMost(1)],
  ["Codex's start, ms", ({ get }) => get('codex', 'start_ms')],
  ["Codex's step, median, ms", ({ get }) => get('codex', 'step_ms')],
  ["Codex's exit, ms", ({ get }) => get('codex', 'exit_ms')],
  ["Codex's whole run, ms", ({ get }) => get('codex')],
  ['A whole later run, ms', ({ get }) => get('later')],
  ["… over Codex's", ({ get }) => get('later') / get('codex'), { ...under(1), text: 'under 1 at every size', everySize: true }],
  ['Peak memory of the first run, MB', ({ most }) => most('peak_mb', 'first'), under(150)],
  ['Peak memory of later runs, MB', ({ most }) => most('peak_mb', 'later', 'mixture'), under(150)],
  ...addedRows('in bytes', 'bytes'),
  ...addedRows('in blocks', 'block_bytes'),
];

export function projectsTable(samples, sizes) {
  const table = new Table('Figure', ...sizes.map((files) => `${show(files)} files`), `Target at ${show(targetFiles)} files`);
  for (const [what, figure, target] of projectRows) {
    const values = sizes.map((files) => figure(figuresOf(samples, files), figuresOf(samples, 100)));
    const counts = (files) => files === targetFiles || (target?.everySize && sizes.includes(targetFiles));
    const judged = values.filter((value, index) => Number.isFinite(value) && counts(sizes[index]));
    if (values.some(Number.isFinite)) table.add(what, ...values.map(show), verdict(target, judged));
  }
  return table;
}

export function forksTable(samples, files) {
  const { get } = figuresOf(samples, files);
  const timeRows = (what, name, key, target) => [
    [`${what}, ms`, (who) => get(`${who} ${name}`, key)],
    ['… over `cp -a`', (who) => get(`${who} ${name}`, key) / get('cp'), target],
  ];
  const diskTarget = { text: 'under 2, with 200 forks', holds: (value) => value < 2 && get('root forks', 'forks') >= 200 };
  const rows = [
    ...timeRows('The first `Snapshots::fork`', 'forks', 'first_ms', under(0.05)),
    ...timeRows('A later one', 'forks', 'wall_ms', under(0.05)),
    ['Live forks', (who) => get(`${who} forks`, 'forks')],
    ['Their disk, MB', (who) => get(`${who} forks`, 'disk_bytes') / 1e6],
    ["… over one copy's", (who) => get(`${who} forks`, 'disk_bytes') / get('project', 'block_bytes'), diskTarget],
    ['Peak memory with them all, MiB', (who) => get(`${who} forks`, 'peak_rss_mib')],
    ...timeRows('The first `paddock fork`', 'first fork', 'start_ms', under(0.05)),
    ...timeRows('A later one', 'later fork', 'start_ms', under(0.05)),
  ];
  const table = new Table('Figure', 'An ordinary user', 'Root', 'Target, with overlays or reflinks');
  for (const [what, figure, target] of rows) {
    const judged = files === targetFiles ? [figure('root')].filter(Number.isFinite) : [];
    table.add(what, show(figure('user')), show(figure('root')), verdict(target, judged) + (target && judged.length > 0 ? ' as root' : ''));
  }
  return table;
}
