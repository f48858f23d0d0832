// Holds a conversation with the server at argv[2] through OpenAI's own client, and prints what came of it.
const { createRequire } = require('node:module');
const path = require('node:path');

const load = createRequire(path.join(process.env.PADDOCK_NODE_MODULES, 'any.js'));
const { RealtimeAgent, RealtimeSession, tool } = load('@openai/agents-realtime');
const { z } = load('zod');

const add = tool({ name: 'add', description: 'Adds.', parameters: z.object({ a: z.number(), b: z.number() }), execute: ({ a, b }) => a + b });
const billing = new RealtimeAgent({ name: 'billing', instructions: 'Settle bills.' });
const desk = new RealtimeAgent({ name: 'desk', instructions: 'Help.', tools: [add], handoffs: [billing] });
const session = new RealtimeSession(desk, { transport: 'websocket', tracingDisabled: true });

const seen = { audio_bytes: 0, errors: [], said: [] };
session.on('audio', ({ data }) => { seen.audio_bytes += data.byteLength; });
session.on('error', (error) => seen.errors.push(error));

const answer = (act) => new Promise((resolve) => {
  const listen = (context, agent, text) => {
    if (!text) return;
    seen.said.push(`${agent.name}: ${text}`);
    session.off('agent_end', listen);
    resolve();
  };
  session.on('agent_end', listen);
  act();
});

(async () => {
  await session.connect({ apiKey: 'stand-in-key', url: process.argv[2] });
  await answer(() => session.sendAudio(new Uint8Array(48 * 500).fill(1, 0, 48 * 300).buffer));
  await answer(() => session.sendMessage('call add {"a":1,"b":2}'));
  await answer(() => session.sendMessage('call transfer_to_billing'));
  session.close();
  console.log(JSON.stringify(seen));
})();
