// node sdk.mjs PROVIDER FOLDER SPECS: drives a stand-in with the provider's own SDK. It refuses to run where there is a network.
import assert from 'node:assert/strict';
import os from 'node:os';

import { key, require, start } from './core.mjs';

assert.deepEqual(Object.keys(os.networkInterfaces()), ['lo']);
const [provider, folder, specs] = process.argv.slice(2);
const world = await start(provider, folder, provider === 'modal' ? specs : undefined);

/** Each makes a sandbox, and gives its calls. `exec` gives the standard output and the exit code. */
const clients = {
  async e2b() {
    const options = { apiKey: key, validateApiKey: false, apiUrl: world.url, sandboxUrl: `${world.url}/sandbox` };
    const sandbox = await require('e2b').Sandbox.create(options);
    return {
      exec: (line) => sandbox.commands.run(line).catch((error) => error.result ?? Promise.reject(error)).then((r) => [r.stdout, r.exitCode]),
      write: (file, bytes) => sandbox.files.write(file, new Blob([bytes])),
      read: (file) => sandbox.files.read(file, { format: 'bytes' }),
      remove: () => sandbox.kill(),
    };
  },
  async daytona() {
    process.env.DAYTONA_USE_DEPRECATED_POLLING = 'true';
    const sandbox = await new (require('@daytona/sdk').Daytona)({ apiKey: key, apiUrl: `${world.url}/api` }).create();
    return {
      async exec(command) {
        const { result, exitCode } = await sandbox.process.executeCommand(command);
        await sandbox.process.createSession('session');
        const { cmdId } = await sandbox.process.executeSessionCommand('session', { command, runAsync: true });
        let streamed = '';
        await sandbox.process.getSessionCommandLogs('session', cmdId, (text) => (streamed += text), assert.fail);
        assert.equal(streamed, result);
        return [result, exitCode];
      },
      write: (file, bytes) => sandbox.fs.uploadFile(bytes, file),
      read: (file) => sandbox.fs.downloadFile(file),
      remove: () => sandbox.delete(),
    };
  },
  async runloop() {
    const { Runloop, toFile } = require('@runloop/api-client');
    const { devboxes } = new Runloop({ bearerToken: key, baseURL: world.url, http2: false });
    const { id } = await devboxes.createAndAwaitRunning();
    return {
      async exec(command) {
        const { stdout, exit_status: code } = await devboxes.executeAndAwaitCompletion(id, { command });
        const { execution_id: execution } = await devboxes.executeAsync(id, { command });
        const updates = await Array.fromAsync(await devboxes.executions.streamStdoutUpdates(id, execution));
        assert.equal(updates.map(({ output }) => output).join(''), stdout);
        return [stdout, code];
      },
      write: async (path, bytes) => devboxes.uploadFile(id, { path, file: await toFile(bytes, 'file') }),
      read: async (path) => (await devboxes.downloadFile(id, { path })).arrayBuffer(),
      remove: () => devboxes.shutdown(id),
    };
  },
  async modal() {
    Object.assign(process.env, { MODAL_SERVER_URL: world.grpcUrl, MODAL_SANDBOX_V2: '0', MODAL_CONFIG_PATH: '/dev/null' });
    const modal = new (require('modal').ModalClient)({ tokenId: 'ak-1', tokenSecret: key });
    const app = await modal.apps.fromName('app', { createIfMissing: true });
    let sandbox = await modal.sandboxes.create(app, modal.images.fromRegistry('debian:12'), { tags: { a: 'b' } });
    return {
      async exec(line) {
        const command = await sandbox.exec(['sh', '-c', line]);
        return [await command.stdout.readText(), await command.wait()];
      },
      // With the calls of a pause and a resume.
      async write(path, bytes) {
        await sandbox.filesystem.writeBytes(bytes, path);
        const image = await sandbox.snapshotFilesystem();
        await sandbox.setTags({ c: 'd' });
        const [listed] = await Array.fromAsync(modal.sandboxes.list({ appId: app.appId, tags: { c: 'd' } }));
        await listed.terminate();
        await listed.wait();
        sandbox = await modal.sandboxes.create(app, image);
      },
      read: (path) => sandbox.filesystem.readBytes(path),
      remove: () => sandbox.terminate(),
    };
  },
  async vercel() {
    const redirected = (url, { dispatcher, ...rest }) => fetch(`${url}`.replace('https://api.vercel.com', world.url), rest);
    const options = { token: key, teamId: 'team_1', projectId: 'prj_1', fetch: redirected };
    const sandbox = await require('@vercel/sandbox').Sandbox.create(options);
    return {
      async exec(line) {
        const command = await sandbox.runCommand('sh', ['-c', line]);
        const detached = await sandbox.runCommand({ cmd: 'sh', args: ['-c', line], detached: true });
        assert.equal(await detached.stdout(), await command.stdout());
        return [await command.stdout(), command.exitCode];
      },
      write: (path, content) => sandbox.writeFiles([{ path, content }]),
      read: (path) => sandbox.readFileToBuffer({ path }),
      remove: () => sandbox.delete(),
    };
  },
};

const client = await clients[provider]();
const bytes = Buffer.from(Array.from({ length: 1000 }, (_, index) => index % 256));
await client.write('/var/tmp/in', bytes);
assert.deepEqual(await client.exec('cp /var/tmp/in /var/tmp/out; wc -c < /var/tmp/out; exit 3'), ['1000\n', 3]);
assert.deepEqual(Buffer.from(await client.read('/var/tmp/out')), bytes);
assert.equal(world.living.length, 1);
await client.remove();
assert.deepEqual([world.living.length, world.counts.violations], [0, []]);
console.log('created, ran, wrote, read and deleted');
process.exit(0);
