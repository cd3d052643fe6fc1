// Addresses. A queue, topic or group has the same path in the console as in the API.

/**
 * It is in the page's own query, so that going to another loads the console afresh. An action that is under way can
 * then never land in the wrong namespace.
 */
export const NAMESPACE = (new URLSearchParams(location.search).get('namespace') ?? '').replace(/^\/$/, '');

/** @type {Map<string, string>} The search, order and page that each list had last. */
const lastQueries = new Map();

/**
 * @typedef {'queue' | 'topic' | 'group'} Kind
 * @typedef {{kind: Kind, name: string, path: string[]}} Resource
 */

/**
 * @param {string[]} list The path of the list that it is in.
 * @param {string} name
 * @returns {Resource}
 */
export function resourceIn(list, name) {
  return { kind: kindIn(list), name, path: [...list, name] };
}

/** @param {string[]} list */
export function kindIn(list) {
  return /** @type {Kind} */ (list[list.length - 1].slice(0, -1));
}

/**
 * @param {string[]} path
 * @param {string} namespace
 */
export function href(path, namespace = NAMESPACE) {
  const query = namespace && `?${new URLSearchParams({ namespace })}`;
  const page = namespace === NAMESPACE ? '' : `./${query}`;
  return `${page}#/${path.map(encodeURIComponent).join('/')}`;
}

/**
 * The address of a list as it was left.
 * @param {string[]} path
 */
export function hrefBack(path) {
  return href(path) + (lastQueries.get(href(path)) ?? '');
}

/**
 * Puts the state of this page's list in the address, for Back and for `hrefBack`.
 * @param {URLSearchParams} query
 */
export function keepQuery(query) {
  const { path } = place();
  lastQueries.set(href(path), query.size ? `?${query}` : '');
  history.replaceState(null, '', hrefBack(path));
}

/** @param {string} namespace */
export function namespaceLabel(namespace) {
  return namespace || '/';
}

/** The page that the address names. One that cannot be decoded has an empty path. */
export function place() {
  const [, path, query] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  try {
    return { path: (path || 'queues').split('/').map(decodeURIComponent), query: new URLSearchParams(query) };
  } catch {
    return { path: [], query: new URLSearchParams() };
  }
}
