// Runs inside a stand-in's sandbox, as a provider's daemon would, and does what box.mjs asks over Node's IPC channel.
import { spawn } from 'node:child_process';
import fs from 'node:fs/promises';
import { constants } from 'node:os';
import path from 'node:path';

const children = new Map();
const quoted = (word) => `'${word.replaceAll("'", `'\\''`)}'`;
const env = { PATH: '/usr/local/bin:/usr/bin:/bin', HOME: '/home/user', SHELL: '/bin/sh' };

const operations = {
  spawn({ job, argv, terminal }) {
    if (terminal) {
      const line = `stty cols ${terminal.cols} rows ${terminal.rows}; exec ${argv.map(quoted).join(' ')}`;
      argv = ['script', '-qefc', line, '/dev/null'];
    }
    const child = spawn(argv[0], argv.slice(1), { cwd: env.HOME, env, detached: true });
    children.set(job, child);
    for (const stream of ['stdout', 'stderr']) child[stream].on('data', (bytes) => process.send({ job, stream, bytes }));
    child.on('error', () => {}).stdin.on('error', () => {});
    child.on('close', (code, signal) => {
      children.delete(job);
      process.send({ job, code: signal ? 128 + constants.signals[signal] : code });
    });
  },
  input: ({ job, bytes }) => void (bytes ? children.get(job)?.stdin.write(bytes) : children.get(job)?.stdin.end()),
  kill: ({ job }) => void (children.has(job) && process.kill(-children.get(job).pid, 'SIGKILL')),
  async write({ file, bytes }) {
    file = path.resolve(env.HOME, file);
    await fs.mkdir(path.dirname(file), { recursive: true });
    await fs.writeFile(file, bytes);
  },
  read: ({ file }) => fs.readFile(path.resolve(env.HOME, file)),
  async get({ port, target }) {
    const response = await fetch(`http://127.0.0.1:${port}${target}`);
    return { status: response.status, body: Buffer.from(await response.arrayBuffer()) };
  },
};

process.on('message', async ({ call, operation, ...rest }) => {
  try {
    process.send({ call, result: await operations[operation](rest) });
  } catch (error) {
    process.send({ call, error: error.message });
  }
});
