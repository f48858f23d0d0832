import { createCipheriv } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

/** Writes the test tree, `d0/f0` and so on: folders of 100 incompressible files, which are the same every time. */
export function writeTree(root, files = 10_000, fileBytes = 10_000) {
  const keystream = createCipheriv('aes-128-ctr', Buffer.alloc(16), Buffer.alloc(16));
  const zeros = Buffer.alloc(fileBytes);
  for (let file = 0; file < files; file++) {
    const folder = join(root, `d${Math.floor(file / 100)}`);
    if (file % 100 === 0) mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, `f${file % 100}`), keystream.update(zeros));
  }
}
