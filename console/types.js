// The shapes of the API's replies, as far as the console reads them. docs/http.md describes each field.

/**
 * @typedef {'visible' | 'inFlight' | 'delayed' | 'lag' | 'oldestVisibleAgeMs' | 'deadLetters' | 'acked' | 'retries'
 *   | 'deadLettered' | 'expired' | 'dropped' | 'purged' | 'messages' | 'bytes' | 'memoryBytes' | 'blockedProducers'
 *   | 'fencedPartitions' | 'published' | 'evicted' | 'groups' | 'busyUs' | 'stalls'} Measure
 * @typedef {Partial<Record<Measure, number>>} Measures
 */

/**
 * A queue, topic or group. Its other fields are its settings.
 * @typedef {Record<string, unknown> & {
 *   name: string, paused?: boolean, partitions?: number, backoff?: Record<string, unknown>, warnings?: string[],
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
 * }} Preview
 */

export {};
