// Stands before a Temporal server as Temporal Cloud's gateway does: it wants TLS, a client certificate and an API key.
// Usage: node gateway.cjs PORT UPSTREAM CERTIFICATE KEY CLIENT_CERTIFICATE API_KEY
const http2 = require("node:http2");
const { readFileSync } = require("node:fs");
const [port, upstreamAddress, certificate, key, clientCertificate, apiKey] = process.argv.slice(2);

const upstream = http2.connect(`http://${upstreamAddress}`);
const tls = { cert: readFileSync(certificate), key: readFileSync(key), ca: readFileSync(clientCertificate) };
const server = http2.createSecureServer({ ...tls, requestCert: true, rejectUnauthorized: true });

server.on("stream", (stream, { authorization, ...headers }) => {
  stream.on("error", () => {});
  if (authorization !== `Bearer ${apiKey}` || headers["temporal-namespace"] !== "default") {
    const refusal = { "grpc-status": 16, "grpc-message": `not allowed: ${authorization}` };
    return stream.respond({ ":status": 200, "content-type": "application/grpc", ...refusal }, { endStream: true });
  }
  const call = upstream.request({ ...headers, ":scheme": "http" });
  let trailers = {};
  call.on("error", () => stream.destroy());
  call.on("trailers", (received) => (trailers = received));
  call.on("response", (head) => {
    if (stream.closed) return;
    if ("grpc-status" in head) return stream.respond(head, { endStream: true });
    stream.respond(head, { waitForTrailers: true });
    call.pipe(stream);
  });
  stream.on("wantTrailers", () => stream.sendTrailers(trailers));
  stream.on("close", () => call.close(http2.constants.NGHTTP2_CANCEL));
  stream.pipe(call);
});
server.listen(Number(port), "127.0.0.1");
