// Runs inside a stand-in's sandbox, as a provider's daemon would, and does what box.mjs asks over Node's IPC channel.
import { spawn } from 'node:child_process';
import fs from 'node:fs/promises';
import { constants } from 'node:os';
import path from 'node:path';

const children = new Map();
const quoted = (word) => `'${word.replaceAll("'", `'\\''`)}'`;
const env = { PATH: '/usr/local/bin:/usr/bin:/bin', HOME: '/home/user', SHELL: '/bin/sh' };

/** Sends output in batches, since a message for each line is slow. Returns a function that sends what is left. */
function forward(source, message) {
  const pieces = [];
  const flush = () => pieces.length > 0 && process.send({ ...message, bytes: Buffer.concat(pieces.splice(0)) });
  let size = 0;
  source.on('data', (bytes) => {
    if (pieces.push(bytes) === 1) {
      size = 0;
      setTimeout(flush, 2);
    }
    if ((size += bytes.length) >= 1 << 16) flush();
  });
  return flush;
}

const operations = {
  spawn({ job, argv, terminal }) {
    if (terminal) {
      const line = `stty cols ${terminal.cols} rows ${terminal.rows}; exec ${argv.map(quoted).join(' ')}`;
      argv = ['script', '-qefc', line, '/dev/null'];
    }
    const child = spawn(argv[0], argv.slice(1), { cwd: env.HOME, env, detached: true });
    children.set(job, child);
    const flushes = ['stdout', 'stderr'].map((stream) => forward(child[stream], { job, stream }));
    child.on('error', () => {}).stdin.on('error', () => {});
    child.on('close', (code, signal) => {
      children.delete(job);
      for (const flush of flushes) flush();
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
