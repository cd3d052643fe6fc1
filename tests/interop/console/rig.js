// Gives each test a broker and a page. Whatever it tests, it fails on an error in the page or a request to elsewhere.

import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { after, before, describe, test } from 'node:test';
import { chromium } from 'playwright-core';
import { Broker } from './broker.js';

const PATIENCE_MS = 20_000;

const scenarios = [];

/** Shorthands that find things as a user does, by role and by text. */
function helpers(page, broker) {
  const role = (kind, name, within = page) => within.getByRole(kind, { name, exact: true });
  const field = (label) => page.getByLabel(label, { exact: true });
  return {
    role,
    field,
    open: (path = '') => page.goto(`${broker.url}/#/${path}`),
    see: (text) => page.getByText(text).filter({ visible: true }).first().waitFor(),
    press: (name) => role('button', name).click(),
    follow: (name) => page.getByRole('link', { name }).first().click(),
    fill: (label, text) => field(label).fill(text),
    choose: (label, choice) => field(label).selectOption({ label: choice }),
    upload: (content) =>
      field('File').setInputFiles({ name: 'file', mimeType: 'text/plain', buffer: Buffer.from(content) }),
    row: (text) => page.getByRole('row').filter({ hasText: text }),
    /** Waits until these are the texts of all that `selector` finds. */
    async listed(selector, texts) {
      const isSo = ([selector, wanted]) =>
        JSON.stringify([...document.querySelectorAll(selector)].map((it) => it.textContent)) === wanted;
      await page.waitForFunction(isSo, [selector, JSON.stringify(texts)]).catch(async () => {
        assert.deepEqual(await page.locator(selector).allTextContents(), texts);
      });
    },
    /** Presses a button, and returns the text of the file that it saves. */
    async download(verb) {
      const [file] = await Promise.all([page.waitForEvent('download'), role('button', verb).click()]);
      return readFile(await file.path(), 'utf8');
    },
    async signIn(name, secret) {
      await field('Name').fill(name);
      await field('Secret').fill(secret);
      await role('button', 'Sign in').click();
      await role('button', `Sign out ${name}`).waitFor();
    },
    async confirm(verb) {
      await role('button', verb, page.getByRole('dialog')).click();
      await page.getByRole('dialog').waitFor({ state: 'detached' });
    },
  };
}

async function play(browser, body, context) {
  const [broker, page] = [new Broker(), await browser.newPage({ reducedMotion: 'reduce' })];
  context.after(() => page.close().finally(() => broker.stop()));
  await broker.start();
  page.setDefaultTimeout(PATIENCE_MS);

  const [faults, expected] = [[], []];
  const isExpected = (text) => text.startsWith('Failed to load') && expected.some((part) => text.includes(part));
  page.on('console', (message) => message.type() === 'error' && faults.push(message.text()));
  page.on('pageerror', (error) => faults.push(error.stack));
  page.on('request', (request) => new URL(request.url()).origin === broker.url || faults.push(request.url()));

  await body({ page, broker, expectFailed: (...parts) => expected.push(...parts), ...helpers(page, broker) });
  const unexpected = faults.filter((text) => !isExpected(text));
  assert.deepEqual(unexpected, []);
}

/** Chromium logs each failed request as an error, so a test that provokes some names them with `expectFailed`. */
export function scenario(name, body) {
  scenarios.push({ name, body });
}

/** A few run at once, since each spends much of its time waiting for the page's next reading. */
export function runScenarios() {
  describe('the console', { concurrency: 3 }, () => {
    let browser;
    before(async () => {
      browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ['--disable-gpu'] });
    });
    after(() => browser?.close());
    for (const { name, body } of scenarios) {
      test(name, { timeout: 3 * PATIENCE_MS }, (context) => play(browser, body, context));
    }
  });
}
