// Whole runs of the paddock program and of Codex CLI, on projects of several sizes. This file sets up the namespaces in
// which projects/measure.mjs takes the figures.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir, userInfo } from 'node:os';
import { join, resolve } from 'node:path';
import { createInterface } from 'node:readline';

import { show } from '../page.mjs';
import { installPeers, pinned } from '../peers/install.mjs';
import { built } from '../programs.mjs';
import { forksTable, projectsTable } from '../projects/tables.mjs';

const isRoot = userInfo().uid === 0;
const PATH = `${process.env.PATH}:/usr/sbin:/sbin`;

function ordinaryUser(name = isRoot ? process.env.SUDO_USER : undefined) {
  const { uid, gid, username } = userInfo();
  if (!isRoot) {
    if (name && name !== username) throw new Error('only root can run the programs as another user');
    return { uid, gid };
  }
  if (!name) throw new Error('the section `projects` measures an ordinary user, so root must name one with --user NAME');
  const id = (flag) => parseInt(spawnSync('id', [flag, '--', name]).stdout);
  if (!(id('-u') > 0)) throw new Error(`"${name}" is not an ordinary user of this machine`);
  return { uid: id('-u'), gid: id('-g') };
}

function checkPrograms(user, paths) {
  const packages = { unshare: 'util-linux', setpriv: 'util-linux', ip: 'iproute2', time: 'time', bwrap: 'bubblewrap' };
  for (const [program, name] of Object.entries(packages)) {
    if (spawnSync(program, ['-V'], { env: { PATH } }).error) throw new Error(`\`${program}\` is missing; install the package ${name}`);
  }
  for (const path of paths) {
    if (spawnSync('test', ['-x', path], user).status !== 0) throw new Error(`the user cannot run ${path}; check the modes of its folders`);
  }
}

/**
 * Starts a command with no network but its own loopback, and with its own process ids. So it can tell when the programs
 * have left nothing running, and nothing outlives it. An ordinary user has capabilities only until loopback is up.
 */
function spawnConfined(command) {
  const asUser = isRoot ? [] : ['--user', '--map-current-user', '--keep-caps'];
  const dropCapabilities = isRoot ? [] : ['setpriv', '--inh-caps=-all', '--ambient-caps=-all'];
  // The shell stays as process 1, to reap orphans.
  const shell = ['sh', '-c', 'ip link set lo up && "$@"; exit $?', 'sh'];
  return spawn('unshare', [...asUser, '--net', '--pid', '--mount-proc', '--kill-child', ...shell, ...dropCapabilities, ...command],
               { env: { PATH, LD_LIBRARY_PATH: process.env.LD_LIBRARY_PATH }, stdio: ['ignore', 'pipe', 'inherit'] });
}

async function removeScratch(scratch) {
  console.error(`Deleting ${scratch}`);
  await Promise.all(readdirSync(scratch).map((name) => once(spawn('rm', ['-rf', join(scratch, name)], { stdio: 'inherit' }), 'exit')));
  rmSync(scratch, { recursive: true });
}

/** Prints each sample as it comes, and each table as soon as it is whole. */
async function report(lines, options) {
  const samples = [];
  for await (const line of lines) {
    const { finished, files, name, figures } = JSON.parse(line);
    if (finished === 'projects') {
      const peer = options.withCodex ? [`Codex CLI ${pinned['@openai/codex']}`] : [];
      projectsTable(samples, options.sizes).publish('projects', options, ...peer);
    } else if (finished === 'forks') {
      forksTable(samples, files).publish('forks', options, `${show(files)} files`);
    } else {
      samples.push({ files, name, ...figures });
      console.error(`${show(files)} files, ${name}: ${Object.entries(figures).map(([key, value]) => `${key} ${show(value)}`).join(', ')}`);
    }
  }
}

export async function projects(options) {
  const user = ordinaryUser(options.user);
  const programs = { paddock: built('paddock', options.build) };
  if (options.forks > 0) programs.bench = built('paddock_bench', options.build);
  if (options.withCodex) programs.codex = join(installPeers(options.build, '@openai/codex'), 'node_modules/@openai/codex/bin/codex.js');
  checkPrograms(user, [...Object.values(programs), ...(options.withCodex ? [process.execPath] : [])]);

  const scratch = mkdtempSync(resolve(tmpdir(), 'paddock-projects-'));
  chmodSync(scratch, 0o755);
  const plan = JSON.stringify({ ...options, user, programs, scratch });
  const child = spawnConfined([process.execPath, join(import.meta.dirname, '../projects/measure.mjs'), plan]);
  const closed = once(child, 'close');
  const stop = () => child.kill('SIGKILL');
  const signals = ['SIGINT', 'SIGTERM', 'SIGHUP'];
  for (const signal of signals) process.on(signal, stop);
  try {
    await report(createInterface(child.stdout), options);
    if ((await closed)[0] !== 0) throw new Error('the section `projects` did not finish');
  } finally {
    stop();
    await closed;
    for (const signal of signals) process.off(signal, stop);
    await removeScratch(scratch);
  }
}
