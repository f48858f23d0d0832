// Puts TLS before a server on 127.0.0.1: node tls_front.cjs KEY CERTIFICATE URL PORT_FILE
const fs = require('node:fs');
const net = require('node:net');
const { pipeline } = require('node:stream');
const tls = require('node:tls');

const [key, certificate, url, portFile] = process.argv.slice(2);
const front = tls.createServer({ key: fs.readFileSync(key), cert: fs.readFileSync(certificate) }, (client) => {
  pipeline(client, net.connect(Number(new URL(url).port), '127.0.0.1'), client, () => {});
});
front.listen(0, '127.0.0.1', () => {
  fs.writeFileSync(`${portFile}.new`, String(front.address().port));
  fs.renameSync(`${portFile}.new`, portFile);
});
