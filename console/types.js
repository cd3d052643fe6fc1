// The shapes of the API's replies, as far as the console reads them. docs/reference/http.md describes each field.

/**
 * @typedef {'visible' | 'inFlight' | 'delayed' | 'lag' | 'oldestVisibleAgeMs' | 'deadLetters' | 'acked' | 'retries'
 *   | 'deadLettered' | 'expired' | 'dropped' | 'purged' | 'messages' | 'bytes' | 'memoryBytes' | 'blockedProducers'
 *   | 'fencedPartitions' | 'published' | 'evicted' | 'groups' | 'busyUs' | 'stalls' | 'consumers'} Measure
 * @typedef {Partial<Record<Measure, number>>} Measures
 */

/**
 * A queue, topic or group. Its other fields are its settings.
 * @typedef {Record<string, unknown> & {
 *   name: string, namespace?: string, policy?: string,
 *   paused?: boolean, partitions?: number, backoff?: Record<string, unknown>, warnings?: string[],
 *   stats: Measures & {diskLimited?: boolean, hottestKeys?: {key: string, messages: number}[]},
 * }} Described
 */

/**
 * @typedef {object} Message
 * @property {string} id
 * @property {string | null} [body]
 * @property {string} [bodyBase64]
 * @property {string} [bodyRef]
 * @property {Record<string, unknown>} headers
 * @property {string} [orderingKey]
 * @property {string} [orderingKeyBase64]
 * @property {string} [dedupeKey]
 * @property {string} [tenant]
 * @property {string} [exchange]
 * @property {string} [routingKey]
 * @property {number} priority
 * @property {number} partition
 * @property {number} offset
 * @property {number} publishedAtMs
 * @property {Failure} [deadLetter]
 * @property {'ready' | 'leased' | 'delayed' | 'blocked'} [state] This and the rest come only from a peek.
 * @property {number} [attempts]
 * @property {string | null} [connection]
 * @property {number | null} [dueAtMs]
 * @property {number | null} [leaseEndsAtMs]
 * @property {{reason: string, atMs: number} | null} [lastFailure]
 *
 * @typedef {{reason: string, attempts: number, firstAttemptAtMs: number | null, deadLetteredAtMs: number}} Failure
 */

/**
 * @typedef {{
 *   transactionId: string, user?: string, sinceMs: number, publishesTo: string[], messageCount: number,
 *   acksOn: string[],
 * }} Transaction
 * @typedef {{shard: number, core: number, partitions: number} & Measures} Shard
 * @typedef {{
 *   version: string, uptimeMs: number, memory: {usedBytes: number, budgetBytes: number}, diskFull: boolean,
 *   shards: Shard[],
 * }} Server
 * @typedef {'primary' | 'standby' | 'learner' | 'unreachable'} Role
 * @typedef {{
 *   id: string, peer: string, role: Role, lagBytes: number, version?: string, clockOffsetMs?: number,
 *   usersDiffer: boolean,
 * }} ClusterNode
 * @typedef {{role: Role, nodes: ClusterNode[], epoch?: number}} Cluster
 */

/**
 * What an action would remove.
 * @typedef {{
 *   messages: number, isEstimate: boolean, unsettled: {group: string, messages: number}[], preparedMessages: number,
 *   groups: number, schemas: number, bindings: number, exchanges: number, orphanedDeadLetters: number,
 *   compactableMessages: number,
 * }} Preview
 */

/**
 * @typedef {{
 *   id: string, protocol: string, address: string | null, user: string | null, clientName: string | null,
 *   namespace: string, tls: boolean, ageMs: number, memoryBytes: number, publishedPerSec: number,
 *   deliveredPerSec: number, held: number, consumes: {topic: string, group: string | null, held: number}[],
 * }} Connection
 * @typedef {{
 *   connection: string, protocol: string, user: string | null, address: string | null, group: string | null,
 * }} Consumer
 * @typedef {{
 *   id: string, type: 'replay' | 'move', state: 'running' | 'finished' | 'stopped' | 'failed', from: string,
 *   to: string | null, done: number, total: number, ratePerSec: number | null, user: string | null,
 *   startedAtMs: number, error: string | null,
 * }} Task
 * @typedef {{
 *   name: string, type: string, alternate: string | null, autoDelete: boolean, stats: {bindings: number},
 * }} Exchange
 * @typedef {{topic?: string, exchange?: string, key: string, headers?: object, match: string}} Binding
 * @typedef {{version: number, format: string, schema: string, message?: string, compatibility: string,
 *   references?: {name: string, schema: string}[]}} Schema
 * @typedef {{
 *   name: string, pattern: string, appliesTo: string, priority: number, settings: Record<string, any>,
 *   rabbitmq?: string,
 * }} Policy
 * @typedef {{
 *   action: 'create' | 'change' | 'delete', kind: string, namespace: string, name: string, part?: string,
 *   settings?: Record<string, {from: unknown, to: unknown}>, messages?: number,
 * }} Change
 */

export {};
