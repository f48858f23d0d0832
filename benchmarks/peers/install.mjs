import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

const readPackage = (folder) => JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));

/** Each peer's version, by its package's name. */
export const pinned = readPackage(import.meta.dirname).dependencies;

/** Copies this folder into the build folder, and installs the peers there if a named one is missing. Gives the copy. */
export function installPeers(build, ...names) {
  const kit = join(build, 'peers');
  const isMissing = (name) => {
    const folder = join(kit, 'node_modules', name);
    return !existsSync(folder) || readPackage(folder).version !== pinned[name];
  };
  cpSync(import.meta.dirname, kit, { recursive: true });
  if (!names.some(isMissing)) return kit;

  // Neither peer starts without the dependencies that it calls optional.
  execFileSync('npm', ['install', '--include=optional', '--no-package-lock', '--ignore-scripts', '--no-audit', '--no-fund'],
               { cwd: kit, stdio: ['ignore', process.stderr, 'inherit'] });
  const missing = names.find(isMissing);
  if (missing) throw new Error(`npm could not install ${missing} ${pinned[missing]} in ${kit}`);
  return kit;
}
