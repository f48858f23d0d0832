// Runs paddock_bench against the scripted servers.
import { execFileSync, spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';

/** The path of one of paddock's programs. */
export function built(name, build) {
  const path = join(build, 'bin', name);
  if (!existsSync(path)) throw new Error(`${path} is missing; \`cmake --workflow --preset test\` builds it`);
  return path;
}

/** Runs a program, and gives the line of JSON that it prints. */
export const jsonLine = (program, words, env = {}) =>
  JSON.parse(execFileSync(program, words, { env: { ...process.env, ...env }, stdio: ['ignore', 'pipe', 'inherit'] }));

const ports = new Map();

/** Gives the port of a server, which starts at its first use and ends with this process. */
async function portOf(script, ...words) {
  if (ports.has(script)) return ports.get(script);
  const server = spawn(process.execPath, [join(import.meta.dirname, script), ...words], { stdio: ['ignore', 'pipe', 'inherit'] });
  process.on('exit', () => server.kill());
  const port = await new Promise((resolve, reject) => {
    server.stdout.once('data', (line) => resolve(String(line).trim()));
    server.once('exit', () => reject(new Error(`${script} did not start`)));
  });
  ports.set(script, port);
  return port;
}

/** Gives the figures of one workload. */
export async function paddockBench(name, { build }) {
  let port = await portOf('peers/model-server.mjs');
  if (name.startsWith('soak')) port = await portOf('faulty-relay.mjs', port);
  const vendors = `http://127.0.0.1:${await portOf('vendor-server.mjs')}`;
  return jsonLine(built('paddock_bench', build), [name], {
    OPENAI_BASE_URL: `http://127.0.0.1:${port}/v1`, OPENAI_API_KEY: 'unused',
    ANTHROPIC_BASE_URL: vendors, GOOGLE_GEMINI_BASE_URL: vendors,
  });
}
