// Stands between a client and a model server on loopback, and spoils one request in eight.
// Usage: node faulty-relay.mjs SERVER_PORT    Prints its own port.
import { createServer } from 'node:http';
import { buffer } from 'node:stream/consumers';

const refuse = (status) => (response) => response.writeHead(status, { 'retry-after-ms': 5 }).end('{"error":{}}');
const faults = [
  refuse(429),
  refuse(500),
  refuse(400),
  (response) => response.socket.resetAndDestroy(),
  (response, body) => response.write(body.subarray(0, body.length >> 1), () => response.destroy()),
  (response) => response.end('data: {"type":\n\n'),
  () => {}, // silence
];

const relay = createServer(async (request, response) => {
  try {
    const reply = await fetch(`http://127.0.0.1:${Number(process.argv[2])}${request.url}`, {
      method: 'POST',
      body: await buffer(request),
    });
    const body = await buffer(reply.body);
    response.setHeader('content-type', reply.headers.get('content-type'));
    const fault = faults[Math.floor(Math.random() * faults.length * 8)];
    if (fault) fault(response, body);
    else response.writeHead(reply.status).end(body);
  } catch {
    response.destroy(); // the client has cancelled
  }
});
relay.listen(0, '127.0.0.1', () => console.log(`${relay.address().port}`));
