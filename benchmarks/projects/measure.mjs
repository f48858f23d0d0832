// Takes the samples of the section `projects`, and prints each as a line of JSON. sections/projects.mjs starts it in
// namespaces of its own, and deletes its files at the end, since a deletion slows the copies that follow it.
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import { join } from 'node:path';

import { codexCommand, writeCodexHome } from '../peers/codex.mjs';
import { writeTree } from '../peers/tree.mjs';
import { Account } from './account.mjs';
import { Paddock, ScriptedModel, appends, editedFile, mixture } from './runs.mjs';

assert.deepEqual(Object.keys(networkInterfaces()), ['lo'], 'the programs must have no network but loopback');

const { sizes, rounds, forks, user: ids, programs, scratch } = JSON.parse(process.argv[2]);
const steps = 20;
const model = new ScriptedModel();
const env = { OPENAI_BASE_URL: await model.listen(), OPENAI_API_KEY: 'unused' };
const user = new Account(ids, join(scratch, 'user'), env);

const print = (line) => console.log(JSON.stringify(line));
const isLarge = (files) => files > 10_000;

function makeProject(files) {
  const project = join(user.home, `project-${files}`);
  const fileBytes = isLarge(files) ? 1000 : 10_000;
  writeTree(project, files, fileBytes);
  writeFileSync(join(project, editedFile), 'some text\n'.repeat(fileBytes / 10));
  user.own(project);
  return project;
}

/** Gives a function that makes one run of Codex in `copy`, which it edits in place. */
function codexIn(copy, files) {
  const home = join(scratch, `codex-${files}`);
  const account = new Account(ids, home, { CODEX_HOME: join(home, 'codex') });
  writeCodexHome(join(home, 'codex'), env.OPENAI_BASE_URL);
  account.own(home);
  return async () => {
    const script = appends(steps);
    const { figures } = await model.play(script, account, codexCommand(programs.codex, copy, 'go'));
    assert(readFileSync(join(copy, editedFile), 'utf8').endsWith(`${script.lines.join('\n')}\n`), 'Codex must edit the file');
    return figures;
  };
}

async function measureRuns(files) {
  const record = (name, figures) => print({ files, name, figures });
  const project = makeProject(files);
  const projectSize = await user.sizeOf(project);
  record('project', projectSize);

  // Each of these rounds makes two copies, so a large project gets only one.
  let copy, paddock;
  for (let round = 0; round < (isLarge(files) ? 1 : rounds); round++) {
    copy = `${project}-copy-${round}`;
    record('cp', await user.time(['cp', '-a', project, copy]));
    paddock = new Paddock(programs.paddock, model, user, `${project}-state-${round}`);
    record('first', (await paddock.run(project, appends(steps))).figures);
  }

  const before = await user.sizeOf(paddock.state);
  for (let run = 0; run < 20; run++) await paddock.run(project, appends(1));
  const after = await user.sizeOf(paddock.state);
  record('added', { bytes: after.bytes - before.bytes, block_bytes: after.block_bytes - before.block_bytes });

  const codex = programs.codex && codexIn(copy, files);
  if (codex) await codex(); // Its first run sets up its home folder.
  let parent;
  for (let round = 0; round < rounds; round++) {
    record('find', await user.time(['find', project, '-printf', '%s %T@ %p\\n']));
    parent = await paddock.run(project, appends(steps));
    record('later', parent.figures);
    if (codex) record('codex', await codex());
  }
  for (let round = 0; round < rounds; round++) record('mixture', (await paddock.run(project, mixture())).figures);
  return { files, project, paddock, parent };
}

async function measureForks({ files, project, paddock, parent }) {
  const record = (name, figures) => print({ files, name, figures });
  const users = [{ who: 'user', paddock, parent }];
  if (process.getuid() === 0) {
    const root = new Account({ uid: 0, gid: 0 }, join(scratch, 'root'), env);
    const asRoot = new Paddock(programs.paddock, model, root, join(root.home, 'state'));
    users.unshift({ who: 'root', paddock: asRoot, parent: await asRoot.run(project, appends(steps)) });
  }
  for (const one of users) {
    for (let round = 0; round <= rounds; round++) {
      const { figures } = await one.paddock.fork(one.parent, steps / 2, appends(1));
      record(`${one.who} ${round === 0 ? 'first' : 'later'} fork`, figures);
    }
  }
  // These come last, because they delete their copies.
  for (const { who, paddock: { account } } of users) {
    await account.settle();
    const { workload, ...figures } = JSON.parse((await account.run([programs.bench, 'forks', String(forks), project])).output);
    record(`${who} ${workload}`, figures);
  }
}

let largest;
for (const files of sizes) largest = await measureRuns(files);
print({ finished: 'projects' });
if (forks > 0) {
  await measureForks(largest);
  print({ finished: 'forks', files: largest.files });
}
process.stdout.write('', () => process.exit());
