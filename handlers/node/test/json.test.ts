import assert from "node:assert/strict";
import { test } from "node:test";

import { parse, stringify } from "../src/json.js";

test("only integers that a number cannot hold become bigints", () => {
  const text = "[9007199254740991,9007199254740993,-9223372036854775808,0.30000000000000004,1e+21]";
  assert.deepEqual(parse(text), [9007199254740991, 9007199254740993n, -(2n ** 63n), 0.30000000000000004, 1e21]);
});

test("text survives a round trip", () => {
  for (const text of [
    String.raw`{"a":9007199254740993,"b":[-9007199254740993]}`,
    String.raw`{"9007199254740993":"9007199254740993","q":"\"9007199254740993\\","n":9007199254740993}`,
    String.raw`{"__proto__":{"n":9007199254740993}}`,
    `{"long":"${'\\"'.repeat(750_000)}","n":9007199254740993}`,
  ]) {
    assert.equal(stringify(parse(text) as object), text);
  }
});

test("what JSON would silently change is refused", () => {
  assert.throws(() => stringify({ replicas: NaN }), /"replicas" is NaN/);
  assert.throws(() => stringify({ data: new Map([["a", "b"]]) }), /"data" is a Map/);
  assert.throws(() => stringify({ password: Promise.resolve("") }), /"password" is a Promise/);
});
