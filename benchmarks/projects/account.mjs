import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

function isAlive(pid) {
  try {
    return !/^State:\s+Z/m.test(readFileSync(`/proc/${pid}/status`, 'utf8'));
  } catch {
    return false; // It has ended since the listing.
  }
}

/** The other processes of this namespace, apart from the shell that started this one. */
const leftRunning = () => readdirSync('/proc').filter((name) => name > 1 && Number(name) !== process.pid && isAlive(name));

/** Runs programs as one user, with a new home folder and none of the caller's variables but the search paths. */
export class Account {
  #ids;
  #env;

  constructor(ids, home, env) {
    this.#ids = ids;
    this.home = home;
    const { PATH, LD_LIBRARY_PATH } = process.env;
    this.#env = { PATH, LD_LIBRARY_PATH, HOME: home, TMPDIR: join(home, 'tmp'), ...env };
    mkdirSync(this.#env.TMPDIR, { recursive: true });
    this.own(home);
  }

  own(path) {
    execFileSync('chown', ['-R', `${this.#ids.uid}:${this.#ids.gid}`, path]);
  }

  /** Waits for the work that earlier programs left: deletion in the background, and then write-back. */
  async settle() {
    const deadline = performance.now() + 300_000;
    while (leftRunning().length > 0) {
      assert(performance.now() < deadline, 'a program has left a process running for five minutes');
      await sleep(10);
    }
    execFileSync('sync', ['--file-system', this.home]);
  }

  /** Runs a program, which must succeed. Gives what it printed, and the times at which it began and ended. */
  async run([program, ...words], stdout = 'pipe') {
    const began = performance.now();
    const child = spawn(program, words, { ...this.#ids, cwd: this.home, env: this.#env, stdio: ['ignore', stdout, 'pipe'] });
    const [output, errors, [status]] = await Promise.all([child.stdout && text(child.stdout), text(child.stderr), once(child, 'close')]);
    assert(status === 0, `${[program, ...words].join(' ')} failed:\n${errors}${output ?? ''}`);
    return { output, began, ended: performance.now() };
  }

  /** Times a program on a settled machine, and discards what it prints. */
  async time(command) {
    await this.settle();
    const { began, ended } = await this.run(command, 'ignore');
    return { wall_ms: ended - began };
  }

  /** The bytes in a folder's files, and those in the blocks that it takes. */
  async sizeOf(folder) {
    await this.settle();
    const du = async (flag) => parseInt((await this.run(['du', '--summarize', flag, folder])).output);
    return { bytes: await du('--bytes'), block_bytes: await du('--block-size=1') };
  }
}
