// The real binary, on a port and a directory of its own.

import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

export const batch = (count, fields) => ({ messages: Array(count).fill({ body: 'x', ...fields }) });

export class Broker {
  directory = mkdtempSync(join(tmpdir(), 'broker-'));
  url = 'http://127.0.0.1:0';
  /** Sent with each call, for a server that has users. */
  headers = {};
  #flags = [];
  #process;
  #log = '';
  #workers = [];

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
      this.#log = '';
      this.#process.on('exit', () => reject(new Error(`the server has exited:\n${this.#log}`)));
      this.#process.stderr.on('data', (text) => {
        const found = /listening on (http:\S+)\s/.exec((this.#log += text));
        if (found) resolve(found[1]);
      });
    });
  }

  /** Subscribes a consumer over the native protocol, until the broker stops. */
  startWorker(queue, secret) {
    const [url] = /tolva:\/\/[\d.:]+/.exec(this.#log);
    const env = { TOLVA_URL: url, TOLVA_SECRET: secret, TOLVA_USER: 'worker' };
    this.#workers.push(spawn(process.env.TOLVA, ['work', queue, '--', '/bin/cat'], { env, stdio: 'ignore' }));
  }

  async stop() {
    this.#workers.splice(0).forEach((worker) => worker.kill('SIGKILL'));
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

  /** Leases one message over a connection of its own, and returns that socket, still open. */
  async holdOne(group) {
    const { hostname, port, host } = new URL(this.url);
    const socket = connect(port, hostname).on('error', () => {});
    const body = JSON.stringify({ waitMs: 10_000, leaseMs: 600_000 });
    const headers = Object.entries({ host, 'content-length': body.length, ...this.headers });
    socket.write(
      `POST /v1/${group}/lease HTTP/1.1\r\n${headers.map((it) => `${it.join(': ')}\r\n`).join('')}\r\n${body}`,
    );
    assert.match(String(await once(socket, 'data')), /^HTTP\/1.1 200/);
    return socket;
  }

  /** Leases up to `count` messages, and has each of them fail. */
  async fail(group, count, fields) {
    const { messages } = await this.post(`${group}/lease`, { maxMessages: count, waitMs: 10_000 });
    await this.post(`${group}/nack`, { receipts: messages.map(({ receipt }) => receipt), ...fields });
    return messages;
  }

  /** Waits until the stats of a queue, topic or group have this value. */
  async reaches(path, name, value) {
    while ((await this.get(path)).stats[name] !== value);
  }

  /** Publishes a message, has a consumer give up on it, and waits until it is listed as a dead letter. */
  async deadLetter(group, message, reason) {
    await this.post(`${group.replace(/\/groups\/.*/, '')}/messages`, message);
    const [{ id }] = await this.fail(group, 1, { reason, permanent: true });
    const isListed = async () => (await this.get(`${group}/dead-letters`)).messages.some((it) => it.id === id);
    while (!(await isListed()));
    return id;
  }
}
