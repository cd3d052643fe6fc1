// Every test, in one process so that they share a browser.

import './access.js';
import './cluster.js';
import './connections.js';
import './dead-letters.js';
import './forms.js';
import './hostile.js';
import './managing.js';
import './messages.js';
import './questions.js';
import './searching.js';
import './tasks.js';
import './topology.js';
import './watching.js';
import { runScenarios } from './rig.js';

runScenarios();
