// A gRPC server for the client's tests, on grpc-js. Messages are raw bytes.
// Usage: node server.cjs GRPC_JS PORT [CERTIFICATE KEY [CLIENT_CERTIFICATE]]
const { readFileSync } = require("node:fs");
const [library, port, certificate, key, clientCertificate] = process.argv.slice(2);
const grpc = require(library);

const unary = {
  Echo: (call, reply) => reply(null, call.request),
  Header: (call, reply) => reply(null, Buffer.from(call.metadata.get(call.request.toString()).join())),
  Peer: (call, reply) => reply(null, Buffer.from(call.getPeer())),
  Grow: (call, reply) => reply(null, Buffer.alloc(Number(call.request))),
  // The request is `CODE TEXT`.
  Fail(call, reply) {
    const [, code, details] = /^(\d+) (.*)$/s.exec(call.request.toString());
    const metadata = new grpc.Metadata();
    metadata.set("grpc-status-details-bin", Buffer.from([0, 255, 7]));
    reply({ code: Number(code), details, metadata });
  },
  Hang(call) {
    call.on("cancelled", () => console.log("cancelled"));
    console.log("hanging");
  },
};

// Sends each word of the request. The word `fail` ends with an error, and `hang` never ends.
function Words(call) {
  call.on("cancelled", () => console.log("cancelled"));
  for (const word of call.request.toString().split(" ")) {
    if (word === "hang") return;
    if (word === "fail") return call.emit("error", { code: grpc.status.DATA_LOSS, details: "cut short" });
    call.write(Buffer.from(word));
  }
  call.end();
}

const server = new grpc.Server({ "grpc.max_receive_message_length": -1 });
const same = (bytes) => bytes;
for (const [name, handler] of Object.entries(unary)) server.register(`/test.Test/${name}`, handler, same, same, "unary");
server.register("/test.Test/Words", Words, same, same, "serverStream");

const credentials = certificate
  ? grpc.ServerCredentials.createSsl(
      clientCertificate ? readFileSync(clientCertificate) : null,
      [{ cert_chain: readFileSync(certificate), private_key: readFileSync(key) }],
      Boolean(clientCertificate),
    )
  : grpc.ServerCredentials.createInsecure();
server.bindAsync(`127.0.0.1:${port}`, credentials, (error) => {
  if (error) throw error;
});
