// The real binary, on a port and a directory of its own.

import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

export class Broker {
  directory = mkdtempSync(join(tmpdir(), 'broker-'));
  url = 'http://127.0.0.1:0';
  /** Sent with each call, for a server that has users. */
  headers = {};
  #flags = [];
  #process;

  /** Runs a command, and returns what it prints. */
  run(...words) {
    return execFileSync(process.env.TOLVA, words, { cwd: this.directory, env: {}, encoding: 'utf8', stdio: 'pipe' });
  }

  /** Adds a user for the next start, and returns the secret. */
  addUser(name, ...rights) {
    this.#flags = ['--users', 'users.toml'];
    return this.run('user', 'add', name, ...rights, ...this.#flags).trim();
  }

  /** Makes it a node of a cluster at its next start. */
  join(peer, peers, keyFile) {
    this.#flags = ['--peer', peer, '--join', peers.join(), '--cluster-key', keyFile, '--election-timeout', '2s'];
  }

  /** After a stop, it takes the same port again. */
  async start() {
    const flags = ['--http', new URL(this.url).host, '--native', '127.0.0.1:0', ...this.#flags];
    this.#process = spawn(process.env.TOLVA, ['serve', ...flags], { cwd: this.directory, env: {} });
    this.url = await new Promise((resolve, reject) => {
      let log = '';
      this.#process.on('exit', () => reject(new Error(`the server has exited:\n${log}`)));
      this.#process.stderr.on('data', (text) => {
        const found = /listening on (http:\S+)\s/.exec((log += text));
        if (found) resolve(found[1]);
      });
    });
  }

  async stop() {
    if (this.#process?.kill('SIGKILL')) await once(this.#process, 'exit');
  }

  async call(method, path, fields) {
    const response = await fetch(`${this.url}/v1/${path}`, {
      method,
      headers: this.headers,
      body: JSON.stringify(fields),
    });
    const reply = await response.json();
    assert.equal(response.status, 200, JSON.stringify(reply));
    return reply;
  }

  get = (path) => this.call('GET', path);
  put = (path, fields) => this.call('PUT', path, fields);
  post = (path, fields) => this.call('POST', path, fields);
  names = async (path) => (await this.get(path))[path.split('/').at(-1)].map(({ name }) => name);
  bodies = async (path) => (await this.get(path)).messages.map(({ body }) => body);

  /** Publishes a message, has a consumer give up on it, and waits until it is listed as a dead letter. */
  async deadLetter(group, message, reason) {
    await this.post(`${group.replace(/\/groups\/.*/, '')}/messages`, message);
    const [{ id, receipt }] = (await this.post(`${group}/lease`, { waitMs: 10_000 })).messages;
    await this.post(`${group}/nack`, { receipts: [receipt], reason, permanent: true });
    const isListed = async () => (await this.get(`${group}/dead-letters`)).messages.some((it) => it.id === id);
    while (!(await isListed()));
    return id;
  }
}
