// Prints tables, and writes them between the markers of docs/performance.md.
import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus, release, tmpdir, totalmem, userInfo } from 'node:os';
import { join } from 'node:path';

const docs = join(import.meta.dirname, '../docs');

/** The median of one figure over several samples. */
export function median(samples, key) {
  const values = samples.map((sample) => sample[key]).sort((a, b) => a - b);
  return (values[(values.length - 1) >> 1] + values[values.length >> 1]) / 2;
}

/** A number to three digits, or nothing if it was not measured. */
export const show = (value) =>
  Number.isFinite(value) ? Number(value.toPrecision(3)).toLocaleString('en', { maximumFractionDigits: 6 }) : '';

function machine() {
  const fileSystem = String(execFileSync('df', ['--output=fstype', tmpdir()])).trim().split('\n').at(-1);
  return `${availableParallelism()} cores of ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, ` +
    `Linux ${/^\d+\.\d+/.exec(release())[0]}, ${fileSystem}`;
}

export const writeImage = (name, text) => writeFileSync(join(docs, 'images', name), text);

/** A Markdown table that prints each row as it is added. */
export class Table {
  #lines = [];

  constructor(...headings) {
    console.log();
    this.add(...headings);
    this.add(...headings.map(() => '---'));
  }

  add(...cells) {
    this.#lines.push(`| ${cells.join(' | ')} |`);
    console.log(this.#lines.at(-1));
  }

  /** Adds a caption that says how the table was measured, and replaces the page's block `name` if `write` is set. */
  publish(name, { write, rounds }, ...notes) {
    const caption = [`Measured on ${machine()}`, `started as ${userInfo().uid === 0 ? 'root' : 'an ordinary user'}`,
                     rounds === 1 ? 'one round' : `medians of ${rounds} rounds`, ...notes].join('; ');
    console.log(`\n${caption}.`);
    if (!write) return;
    const page = join(docs, 'performance.md');
    const text = readFileSync(page, 'utf8');
    const block = new RegExp(`(?<=<!-- begin ${name} -->\n).*?(?=<!-- end ${name} -->)`, 's');
    if (!block.test(text)) throw new Error(`${page} has no markers for the table "${name}"`);
    writeFileSync(page, text.replace(block, () => `\n${this.#lines.join('\n')}\n\n${caption}.\n\n`));
  }
}
