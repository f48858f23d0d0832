// Serves WebSockets over TLS on a free port of 127.0.0.1. The folder in argv gets `ca.pem`, and at last `port`.
const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const https = require('node:https');
const path = require('node:path');
const { WebSocketServer } = require(path.join(process.env.PADDOCK_NODE_MODULES, 'ws'));

const inFolder = (name) => path.join(process.argv[2], name);

function serve(options, onConnection) {
  execFileSync('openssl', ['req', '-x509', '-newkey', 'ed25519', '-nodes', '-subj', '/O=test', '-addext',
    'subjectAltName=IP:127.0.0.1', '-keyout', inFolder('key.pem'), '-out', inFolder('ca.pem')], { stdio: 'ignore' });
  const server = https.createServer({ key: fs.readFileSync(inFolder('key.pem')), cert: fs.readFileSync(inFolder('ca.pem')) });
  new WebSocketServer({ server, ...options }).on('connection', (socket, request) => {
    socket.on('error', () => {});
    onConnection(socket, request);
  });
  server.listen(0, '127.0.0.1', () => {
    fs.writeFileSync(inFolder('port.new'), String(server.address().port));
    fs.renameSync(inFolder('port.new'), inFolder('port'));
  });
}

module.exports = { serve, inFolder };
