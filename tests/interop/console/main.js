// Every test, in one process so that they share a browser.

import './access.js';
import './cluster.js';
import './dead-letters.js';
import './hostile.js';
import './managing.js';
import './questions.js';
import './watching.js';
import { runScenarios } from './rig.js';

runScenarios();
