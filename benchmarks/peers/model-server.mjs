// A scripted Responses server. It keeps no state, so a client must send the whole history in each request.
// Usage: node model-server.mjs [PORT]    Listens on 127.0.0.1 and prints its port.
//
// The model's name picks the script:
//   loop-N           Calls `add` until the input holds N results, and then says "done".
//   loop-N-delay-MS  The same, but waits MS milliseconds before each reply.
//   hello            Creates hello.py with `apply_patch`, runs it with `exec_command`, and repeats the output.
import { setTimeout as sleep } from 'node:timers/promises';

import { call, functionCall, message, serveResponses } from './responses.mjs';

// Loop requests grow to megabytes, so they are scanned and never parsed.
// Text inside a JSON string cannot match, because its quotes are escaped.
function loop(body, calls) {
  const marker = '"function_call_output"';
  let step = 0;
  for (let at = body.indexOf(marker); at >= 0; at = body.indexOf(marker, at + 1)) step++;
  return step < calls ? functionCall(step, 'add', { a: 1, b: 2 }) : message('done');
}

// Clients declare apply_patch as a built-in, a custom or a function tool; answer in kind.
function createHello(tools) {
  const diff = '+print("Hello, world!")\n';
  const patch = `*** Begin Patch\n*** Add File: hello.py\n${diff}*** End Patch\n`;
  const declared = tools.find((t) => t.type === 'apply_patch' || t.name === 'apply_patch');
  switch (declared?.type) {
    case 'apply_patch':
      return call('apply_patch_call', 0, { operation: { type: 'create_file', path: 'hello.py', diff } });
    case 'custom':
      return call('custom_tool_call', 0, { name: 'apply_patch', input: patch });
    case 'function':
      return functionCall(0, 'apply_patch', { patch });
    default:
      throw new Error('the hello script needs an apply_patch tool');
  }
}

function hello({ input, tools = [] }) {
  const outputs = Array.isArray(input) ? input.filter((i) => i.type?.endsWith('_call_output')) : [];
  if (outputs.length === 0) return createHello(tools);
  if (outputs.length === 1) return functionCall(1, 'exec_command', { cmd: 'python3 hello.py' });
  const { output } = outputs.at(-1);
  return message(typeof output === 'string' ? output : output.map((part) => part.text ?? '').join(''));
}

async function script(model, body) {
  if (model === 'hello') return hello(JSON.parse(body));
  const [, calls, delay] = /^loop-(\d+)(?:-delay-(\d+))?$/.exec(model) ?? [];
  if (!calls) throw new Error(`unknown model: ${model}`);
  const item = loop(body, Number(calls));
  if (delay > 0) await sleep(Number(delay));
  return item;
}

console.log(String(await serveResponses(script, Number(process.argv[2] ?? 0))));
