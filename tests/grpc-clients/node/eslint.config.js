'use strict';

const { configs } = require('@eslint/js');

const globals = { Buffer: 'readonly', URLSearchParams: 'readonly', console: 'readonly', process: 'readonly' };

module.exports = [configs.recommended, { languageOptions: { sourceType: 'commonjs', globals } }];
