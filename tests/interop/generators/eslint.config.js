import js from '@eslint/js';
import globals from 'globals';
import typescript from 'typescript-eslint';

export default [
  js.configs.recommended,
  ...typescript.configs.recommended,
  { rules: { eqeqeq: 'error', 'prefer-const': 'error' }, languageOptions: { globals: globals.node } },
];
