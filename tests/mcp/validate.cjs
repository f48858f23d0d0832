// Checks a client's messages against a revision's schema: validate.cjs AJV-FOLDER SCHEMA LOG
// It prints the method of each that fits, and fails at the first that does not.
const fs = require('node:fs');

const [folder, schema, log] = process.argv.slice(2);
const Ajv = require(`${folder}/dist/2020.js`);
const ajv = new Ajv({ strict: false, validateFormats: false }).addSchema(JSON.parse(fs.readFileSync(schema)), 'mcp');

for (const line of fs.readFileSync(log, 'utf8').split('\n').filter(Boolean)) {
  const message = JSON.parse(line);
  const kind = !message.method ? 'JSONRPCResponse' : 'id' in message ? 'ClientRequest' : 'ClientNotification';
  if (!ajv.validate(`mcp#/$defs/${kind}`, message)) throw new Error(`${line}\n${ajv.errorsText()}`);
  console.log(message.method ?? 'response');
}
