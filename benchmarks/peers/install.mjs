import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

const readPackage = (folder) => JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
const { dependencies, optionalDependencies } = readPackage(import.meta.dirname);

/** Each peer's version, by its package's name. */
export const pinned = { ...dependencies, ...optionalDependencies };

/** Copies this folder into the build folder, and installs the named packages there if they are missing. Gives the copy. */
export function installPeers(build, ...names) {
  const kit = join(build, 'peers');
  const isMissing = (name) => {
    const folder = join(kit, 'node_modules', name);
    return !existsSync(folder) || readPackage(folder).version !== pinned[name];
  };
  cpSync(import.meta.dirname, kit, { recursive: true });
  if (!names.some(isMissing)) return kit;

  // Codex is a large download, so it is left out until a section needs it.
  const optional = names.some((name) => name in optionalDependencies) ? '--include=optional' : '--omit=optional';
  execFileSync('npm', ['install', optional, '--no-package-lock', '--ignore-scripts', '--no-audit', '--no-fund'],
               { cwd: kit, stdio: ['ignore', process.stderr, 'inherit'] });
  const missing = names.find(isMissing);
  if (missing) throw new Error(`npm could not install ${missing} ${pinned[missing]} in ${kit}`);
  return kit;
}
