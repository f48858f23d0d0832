import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

/** Makes a CODEX_HOME that holds nothing but the settings for the scripted server at `baseUrl`. */
export function writeCodexHome(folder, baseUrl) {
  mkdirSync(folder);
  writeFileSync(join(folder, 'config.toml'), `model = "scripted"
model_provider = "p"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
model_providers.p = { name = "p", base_url = "${baseUrl}", wire_api = "responses" }
`);
}

/** The command for one run, which edits `project` in place with its commands isolated. */
export const codexCommand = (launcher, project, task) =>
  [process.execPath, launcher, 'exec', '--skip-git-repo-check', '-s', 'workspace-write', '-C', project, task];
