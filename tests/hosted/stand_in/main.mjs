// node main.mjs PROVIDER FOLDER [SPECS]: serves one stand-in on loopback, and writes its URL to FOLDER/url.
import fs from 'node:fs';

import { start } from './core.mjs';

const [provider, folder, specs] = process.argv.slice(2);
const world = await start(provider, folder, specs);
fs.writeFileSync(`${folder}/url.new`, world.url);
fs.renameSync(`${folder}/url.new`, `${folder}/url`);
