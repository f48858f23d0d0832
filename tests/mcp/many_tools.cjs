// A server with 500 tools on the official TypeScript SDK: many_tools.cjs SDK-FOLDER [small]
// With `small`, the tools have neither descriptions nor parameters.
const [folder, small] = process.argv.slice(2);
const sdk = require(`${folder}/dist/index.cjs`);

const verbs = 'create delete list update archive export import approve lock copy'.split(' ');
const nouns = `invoice customer ticket branch comment label webhook release secret runner calendar contact folder note
  payment refund coupon shipment product review team member project sprint board card alert metric dashboard incident
  domain certificate bucket volume image network firewall database backup queue topic policy role token campaign survey
  contract expense receipt warehouse`.split(/\s+/);

function build() {
  const server = new sdk.McpServer({ name: 'office', version: '1' });
  for (const noun of nouns) {
    for (const verb of verbs) {
      const name = `${verb}_${noun}`;
      const properties = small ? {} : { id: { type: 'string', description: `The id of the ${noun}.` } };
      const description = small ? undefined : `Use this to ${verb} a ${noun} in the user's account.`;
      const inputSchema = sdk.fromJsonSchema({ type: 'object', properties });
      server.registerTool(name, { description, inputSchema }, () => ({ content: [{ type: 'text', text: `${name} ran` }] }));
    }
  }
  return server;
}

require(`${folder}/dist/stdio.cjs`).serveStdio(build);
