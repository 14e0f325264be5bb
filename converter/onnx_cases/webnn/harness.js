// Stubs for the browser and testharness.js globals that a conformance script uses. Graph tables are
// collected; nothing that needs WebNN itself is run.
'use strict';

globalThis.self = globalThis.window = globalThis;
globalThis.navigator = {ml: {}};
globalThis.location = {search: '', href: '', pathname: ''};
globalThis.console = {log() {}, info() {}, warn() {}, error() {}, debug() {}};
globalThis.URLSearchParams = class {
  get() { return null; }
  getAll() { return []; }
  has() { return false; }
};
for (const name of [
  'setup', 'promise_setup', 'test', 'promise_test', 'async_test', 'done', 'assert_implements',
  'assert_implements_optional',
]) {
  globalThis[name] = () => {};
}

// A file may check its own tables as it computes them.
globalThis.AssertionError = class extends Error {};
globalThis.assert_equals = (actual, expected, label = '') => {
  if (!Object.is(actual, expected)) throw new AssertionError(`${actual} is not ${expected} ${label}`);
};
globalThis.assert_array_equals = (actual, expected, label) => {
  assert_equals(actual.length, expected.length, label);
  expected.forEach((value, i) => assert_equals(actual[i], value, label));
};
globalThis.assert_true = (actual, label) => assert_equals(actual, true, label);
globalThis.assert_false = (actual, label) => assert_equals(actual, false, label);
for (const [name, predicate] of Object.entries({
  not_equals: (a, b) => !Object.is(a, b),
  less_than: (a, b) => a < b,
  less_than_equal: (a, b) => a <= b,
  greater_than: (a, b) => a > b,
  greater_than_equal: (a, b) => a >= b,
})) {
  globalThis[`assert_${name}`] = (a, b, label) => assert_true(predicate(a, b), label);
}

globalThis.structuredClone = original => {
  const copies = new Map();
  const clone = value => {
    if (value === null || typeof value !== 'object') return value;
    if (ArrayBuffer.isView(value)) return value.slice();
    if (!copies.has(value)) {
      const copy = Array.isArray(value) ? [] : {};
      copies.set(value, copy);
      for (const [key, item] of Object.entries(value)) copy[key] = clone(item);
    }
    return copies.get(value);
  };
  return clone(original);
};

const crosscheck = (() => {
  // A file must give the same tables in every worker and every run.
  let seed = 1;
  Math.random = () => (seed = seed * 48271 % 2147483647) / 2147483647;

  const registeredTests = [];
  globalThis.webnn_conformance_test = (first, second, third) => {
    if (Array.isArray(first)) {
      for (const test of first) registeredTests.push({test, build: second, tolerance: third});
    } else {
      // Until late 2025: (build, tolerance, test).
      registeredTests.push({test: third, build: first, tolerance: second});
    }
  };

  // JSON5, because JSON would lose NaN, the infinities, -0 and the low digits of large integers.
  const serialize = value => {
    if (typeof value === 'number') {
      if (value === 0) return 1 / value < 0 ? '-0.0' : '0';
      const magnitude = Math.abs(value);
      return String(magnitude > 2 ** 53 && magnitude <= 2 ** 64 ? BigInt(value) : value);
    }
    if (typeof value === 'bigint') return String(value);
    if (typeof value === 'string') return JSON.stringify(value.toWellFormed());
    if (Array.isArray(value) || ArrayBuffer.isView(value)) {
      return `[${Array.from(value, serialize)}]`;
    }
    if (value === null || typeof value !== 'object') return JSON.stringify(value) ?? 'null';
    const members = Object.entries(value).filter(([, item]) => item !== undefined);
    return `{${members.map(([key, item]) => `${serialize(key)}:${serialize(item)}`)}}`;
  };

  // Upstream returns float16 results as bit patterns, unless TypedArrayDict has Float16Array.
  const usesFloat16Array = () =>
    typeof TypedArrayDict === 'object' && TypedArrayDict.float16 === Float16Array;

  // Replaces upstream's function that runs a graph. It returns the expected outputs.
  let negateZeros = false;
  const executeStub = globalThis.buildAndExecuteGraph = async (context, builder, graph) => {
    const outputs = Object.entries(graph.expectedOutputs).map(([name, {data, descriptor}]) => {
      const values = Array.from(data, value => negateZeros && value === 0 ? -value : value);
      const useBits = descriptor.dataType === 'float16' && !usesFloat16Array();
      return [name, useBits ? Array.from(new Uint16Array(new Float16Array(values).buffer)) : values];
    });
    return {result: Object.fromEntries(outputs), intermediateOperands: {}};
  };
  let rejectedNegatedZeros = false;

  return Object.freeze({
    // Runs the file's own checks on the expected outputs, and again with each zero negated.
    probeSignedZeros(index) {
      const {test, build} = registeredTests[index];
      if (build === executeStub) return false;
      rejectedNegatedZeros = negateZeros = false;
      const runChecks = async () => build({}, {}, test.graph);
      runChecks().then(() => {
        negateZeros = true;
        runChecks().catch(() => rejectedNegatedZeros = true);
      }, () => {});
      return true;
    },
    didRejectNegatedZeros: () => rejectedNegatedZeros,
    getNames: () => serialize(registeredTests.map(({test}) => test?.name)),
    getTable: index => serialize({graph: registeredTests[index].test?.graph}),
    getTolerance(index, operands) {
      const {test, tolerance} = registeredTests[index];
      const {metricType, value} = tolerance(test.graph, operands);
      return serialize({metricType, value: Number.isNaN(value) ? undefined : value});
    },
  });
})();
