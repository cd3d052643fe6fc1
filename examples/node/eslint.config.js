import js from '@eslint/js';
import globals from 'globals';

export default [
  js.configs.recommended,
  { rules: { eqeqeq: 'error', 'prefer-const': 'error' }, languageOptions: { globals: globals.node } },
];
