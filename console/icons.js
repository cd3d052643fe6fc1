// Icons, each one stroked path on a grid of 16.

import { svg } from './dom.js';

const PATHS = {
  queue: 'M2.5 4h11M2.5 8h11M2.5 12h6.5',
  topic: 'M2 8h12M5 8c3.5 0 2.5-4.5 6-4.5h3M5 8c3.5 0 2.5 4.5 6 4.5h3',
  transaction: 'M2.5 5h11L11 2.5M13.5 11h-11L5 13.5',
  server: 'M4 4h8v8H4zM6.5 1.5V4M9.5 1.5V4M6.5 12v2.5M9.5 12v2.5M1.5 6.5H4M1.5 9.5H4M12 6.5h2.5M12 9.5h2.5',
  cluster: 'M6 2h4v4H6zM2 10h4v4H2zM10 10h4v4h-4zM7 6l-3 4M9 6l3 4M6 12h4',
  exchange: 'M2 8h4M6 8l3-4.5h5M6 8h8M6 8l3 4.5h5M12.5 2 14 3.5 12.5 5M12.5 11l1.5 1.5-1.5 1.5',
  connection: 'M6 2v3M10 2v3M4 5h8v3a4 4 0 0 1-8 0zM8 12v2.5',
  task: 'M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M8 5v3l2 1.5',
  policy: 'M8 2l5 2v4c0 3-2 5-5 6-3-1-5-3-5-6V4z',
  file: 'M4 2h5l3.5 3.5V14H4zM9 2v3.5h3.5M6.5 9h3.5M6.5 11.5h3.5',
  namespace: 'M2 3.5h4.5L8 5.5h6v7.5H2z',
  move: 'M2.5 8h11M9.5 4l4 4-4 4',
  upload: 'M8 10.5v-8M4.5 6 8 2.5 11.5 6M3 13.5h10',
  add: 'M8 3v10M3 8h10',
  search: 'M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M10.5 10.5 14 14',
  pause: 'M5.5 3.5v9M10.5 3.5v9',
  resume: 'M5 3l8 5-8 5z',
  publish: 'M14 2 2 6.5l5 2.5 2.5 5zM14 2 7 9',
  replay: 'M2.5 2.5V6H6M2.9 6a5.5 5.5 0 1 1-.2 3.5',
  refresh: 'M13.5 2.5V6H10M13.1 6a5.5 5.5 0 1 0 .2 3.5',
  discard: 'M2.5 4.5h11M6 4.5V2.5h4v2M4 4.5l.5 9h7l.5-9',
  download: 'M8 2.5v8M4.5 7 8 10.5 11.5 7M3 13.5h10',
  expand: 'M6 4l4 4-4 4',
  done: 'M3 8.5l3.5 3.5L13 4.5',
  warning: 'M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1',
  lock: 'M3.5 7h9v6.5h-9zM5.5 7V5a2.5 2.5 0 0 1 5 0v2',
  theme: 'M13.5 9.5a5.8 5.8 0 1 1-7-7 5 5 0 0 0 7 7',
  leave: 'M6.5 2.5H3v11h3.5M6.5 8H14M11 5l3 3-3 3',
};

/** @typedef {keyof typeof PATHS} Icon */

/** @param {Icon} name */
export function icon(name) {
  return svg('svg', { class: 'icon', viewBox: '0 0 16 16', 'aria-hidden': 'true' }, svg('path', { d: PATHS[name] }));
}
