// Saving a file, and reading one as people really save it: with CRLF, a byte order mark, or in UTF-16.

import { h } from './dom.js';

/**
 * @param {BlobPart[]} parts
 * @param {string} name
 */
export function download(parts, name) {
  // With this type, no browser will render it.
  const url = URL.createObjectURL(new Blob(parts, { type: 'application/octet-stream' }));
  h('a', { href: url, download: name }).click();
  URL.revokeObjectURL(url);
}

/**
 * Yields its lines, and never holds more of it than the longest.
 * @param {File} file
 */
export async function* linesOf(file) {
  const [first, second] = new Uint8Array(await file.slice(0, 2).arrayBuffer());
  const encoding = first === 0xff && second === 0xfe ? 'utf-16le' : 'utf-8';
  const reader = file
    .stream()
    .pipeThrough(new TextDecoderStream(encoding, { fatal: true }))
    .getReader();
  let rest = '';
  for (;;) {
    const { value, done } = await reader.read().catch((error) => {
      throw error instanceof TypeError ? new Error(`“${file.name}” is not text; save it as UTF-8`) : error;
    });
    if (done) break;
    const lines = value.split('\n');
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? '';
    yield* lines.map((line) => line.trimEnd());
  }
  yield rest.trimEnd();
}
