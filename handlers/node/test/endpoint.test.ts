import assert from "node:assert/strict";
import { test } from "node:test";

import { parseAddress, tlsFiles } from "../src/endpoint.js";

test("only local addresses go without TLS", () => {
  for (const text of ["unix:///a/b", "unix:b", "localhost:1", "127.0.0.2:1", "[::1]:1"]) {
    assert.equal(tlsFiles(parseAddress(text), {}), undefined);
  }
  for (const text of [":1", "0.0.0.0:1", "[::]:1", "handler.example:1", "127.0.0.1.example:1"]) {
    assert.equal(tlsFiles(parseAddress(text), { plaintext: true }), undefined);
    assert.throws(() => tlsFiles(parseAddress(text), {}), /neither a unix socket nor loopback/);
  }
});

test("bad addresses", () => {
  for (const [text, want] of [
    ["unix://b", /no absolute path/],
    ["unix:", /no absolute path/],
    [`unix:///${"a".repeat(103)}`, /longer than/],
    ["http://localhost:1", /unknown scheme/],
    ["localhost", /no valid port/],
    ["localhost:65536", /no valid port/],
    ["::1:80", /no valid port/],
  ] as const) {
    assert.throws(() => parseAddress(text), want);
  }
});
