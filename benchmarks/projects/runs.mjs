// Runs a coding agent against a scripted model, which notes the time of each request.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';

import { median } from '../page.mjs';
import { functionCall, message, serveResponses } from '../peers/responses.mjs';

/** The text file that the scripts edit. */
export const editedFile = 'd0/f0';

let linesMade = 0;

/** No two runs write the same line, so that none can be answered from another's work. */
const newLine = () => `line ${++linesMade}`;

/** A script is its `commands`, and the `lines` that they add to the project, in the order of its patch. */
export function appends(count) {
  const lines = Array.from({ length: count }, newLine);
  return { lines, commands: lines.map((line) => `echo ${line} >> ${editedFile}`) };
}

/** Twenty ordinary commands. The folder that they move has 100 files, and ends where it began. */
export function mixture() {
  const [commands, inserted, noted] = [[], [], []];
  for (let round = 0; round < 4; round++) {
    const [from, to] = round % 2 === 0 ? ['d0', 'moved'] : ['moved', 'd0'];
    inserted.unshift(newLine());
    noted.push(newLine());
    commands.push(`sed -i '1i ${inserted[0]}' ${from}/f0`, `mkdir -p notes/n${round}`, `echo ${noted[round]} > notes/n${round}/note`,
                  `cp ${from}/f1 scratch.tmp && cksum scratch.tmp && rm scratch.tmp`, `mv ${from} ${to}`);
  }
  return { commands, lines: [...inserted, ...noted] };
}

export class ScriptedModel {
  #commands = [];
  #requests = [];
  #calls = 0;

  async listen() {
    return `http://127.0.0.1:${await serveResponses((_, body) => this.#reply(body))}/v1`;
  }

  #reply(body) {
    const cmd = this.#commands[this.#requests.length];
    this.#requests.push({ at: performance.now(), body });
    return cmd ? functionCall(this.#calls++, 'exec_command', { cmd }) : message('done');
  }

  /** Runs an agent's `command` on a settled machine, and has it make the script's calls. */
  async play({ commands }, account, command) {
    [this.#commands, this.#requests] = [commands, []];
    const memory = join(account.home, 'peak-memory');
    await account.settle();
    const { output, began, ended } = await account.run(['time', '--format=%M', `--output=${memory}`, ...command]);

    assert.equal(this.#requests.length, commands.length + 1, 'the agent must make one request for each step');
    const results = JSON.parse(this.#requests.at(-1).body).input.filter((item) => item.type === 'function_call_output');
    assert(results.length >= commands.length, 'the last request must hold the result of each command');
    for (const result of results) assert.match(JSON.stringify(result.output), /exited with code 0/);

    // The second request carries the first command's result.
    const times = this.#requests.slice(1).map((request) => request.at);
    const steps = times.slice(1).map((at, index) => ({ ms: at - times[index] }));
    const figures = {
      start_ms: times[0] - began,
      ...(steps.length > 0 && { step_ms: median(steps, 'ms'), mean_step_ms: (times.at(-1) - times[0]) / steps.length }),
      exit_ms: ended - times.at(-1),
      wall_ms: ended - began,
      peak_mb: (1024 * parseInt(readFileSync(memory, 'utf8'))) / 1e6,
    };
    return { output, figures };
  }
}

/** The paddock program with one state folder. It checks that each run has changed just what its script says. */
export class Paddock {
  constructor(program, model, account, state) {
    Object.assign(this, { program, model, account, state });
  }

  run(project, script) {
    return this.#play(script, script.lines, 'run', '--workspace', project, 'go');
  }

  fork(parent, step, script) {
    return this.#play(script, [...parent.lines.slice(0, step), ...script.lines], 'fork', parent.id, '--at', String(step), 'go');
  }

  async #play(script, lines, ...words) {
    const command = (...rest) => [this.program, ...rest, '--state', this.state, '--json'];
    const { output, figures } = await this.model.play(script, this.account, command(...words));
    const id = JSON.parse(output).run_id;
    const { changes, patch } = JSON.parse((await this.account.run(command('diff', id))).output);
    const unexpected = changes.filter(({ path }) => path !== editedFile && !path.startsWith('notes/'));
    assert.deepEqual(unexpected, []);
    assert.deepEqual(patch.match(/^[+-](?![+-]).*/gm), lines.map((line) => `+${line}`));
    return { id, lines, figures };
  }
}
