// Listens under one rule: off a unix socket and loopback, mutual TLS unless plaintext is asked for by name.

import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { existsSync, lstatSync, readFileSync, rmSync } from "node:fs";
import * as net from "node:net";
import { dirname } from "node:path";
import { createSecureContext } from "node:tls";

import { type Server, ServerCredentials } from "@grpc/grpc-js";

import { log } from "./log.js";
import { explaining, messageOf } from "./wire.js";

export type Address = { path: string } | { host: string; port: number };

export interface Security {
  cert?: string;
  key?: string;
  ca?: string;
  plaintext?: boolean;
}

type TLSFiles = Record<"cert" | "key" | "ca", string>;

// The smallest sun_path among the supported systems, less its NUL.
const maxSocketPath = 103;
const tlsFlags = "--tls-cert, --tls-key and --tls-ca";

const loopback = new net.BlockList();
loopback.addSubnet("127.0.0.0", 8);
loopback.addAddress("::1", "ipv6");

export function parseAddress(text: string): Address {
  const bad = (why: string) => new Error(`address "${text}" ${why}: use unix:///path/to.sock or host:port`);
  if (text.startsWith("unix:")) {
    const path = text.replace(/^unix:(\/\/)?/, "");
    if (!path || (text.startsWith("unix://") && !path.startsWith("/"))) throw bad("has no absolute path");
    if (Buffer.byteLength(path) > maxSocketPath) {
      throw new Error(`socket path "${path}" is longer than the ${maxSocketPath} bytes that a socket allows`);
    }
    return { path };
  }
  if (text.includes("://")) throw bad("has an unknown scheme");
  const parts = /^(?:\[([^\]]+)\]|([^:]*)):(\d{1,5})$/.exec(text);
  if (!parts || Number(parts[3]) > 65535) throw bad("has no valid port");
  return { host: parts[1] ?? parts[2] ?? "", port: Number(parts[3]) };
}

/** Returns the files to secure the address with, or nothing for plaintext. */
export function tlsFiles(address: Address, { cert, key, ca, plaintext }: Security): TLSFiles | undefined {
  if (!cert && !key && !ca) {
    if ("path" in address || isLoopback(address.host) || plaintext) return undefined;
    throw new Error(
      `${show(address)} is neither a unix socket nor loopback: set ${tlsFlags} for mutual TLS, or --plaintext`,
    );
  }
  if (plaintext) throw new Error(`--plaintext contradicts ${tlsFlags}: choose one`);
  if (!cert || !key || !ca) throw new Error(`mutual TLS needs all of ${tlsFlags}`);
  return { cert, key, ca };
}

function isLoopback(host: string): boolean {
  return host === "localhost" || loopback.check(host, net.isIPv6(host) ? "ipv6" : "ipv4");
}

function show(address: Address): string {
  if ("path" in address) return `unix:${address.path}`;
  return `${net.isIPv6(address.host) ? `[${address.host}]` : address.host}:${address.port}`;
}

/** Accepts connections for the server. gRPC's own listener would keep its first certificates for ever. */
export async function listen(server: Server, text: string, security: Security): Promise<[net.Server, string]> {
  const address = parseAddress(text);
  const files = tlsFiles(address, security);
  const inject = files ? reloading(server, files) : injector(server, ServerCredentials.createInsecure());
  if ("path" in address) await clearSocketPath(address.path);
  const listener = net.createServer({ noDelay: true }, inject).listen(address);
  await once(listener, "listening");
  listener.on("error", (error) => log("WARN", `accepting a connection: ${error.message}`));
  const bound = "path" in address ? address : { ...address, port: (listener.address() as net.AddressInfo).port };
  return [listener, show(bound)];
}

function injector(server: Server, credentials: ServerCredentials): (socket: net.Socket) => void {
  const connections = server.createConnectionInjector(credentials);
  return (socket) => connections.injectConnection(socket);
}

// Reads the files for each connection, so that a rotated CA takes effect as surely as a rotated certificate.
function reloading(server: Server, files: TLSFiles): (socket: net.Socket) => void {
  let inject: (socket: net.Socket) => void;
  let loaded = Buffer.alloc(0);
  const load = (): void => {
    const read = (name: keyof TLSFiles) => explaining(`--tls-${name}`, () => readFileSync(files[name]));
    const [cert, key, ca] = [read("cert"), read("key"), read("ca")];
    const all = Buffer.concat([cert, key, ca]);
    if (loaded.length > 0 && all.equals(loaded)) return;
    explaining("--tls-cert and --tls-key", () => [new X509Certificate(cert), createSecureContext({ cert, key })]);
    explaining(`--tls-ca: ${files.ca} holds no PEM certificate`, () => new X509Certificate(ca));
    const credentials = ServerCredentials.createSsl(ca, [{ cert_chain: cert, private_key: key }], true);
    inject = injector(server, credentials);
    loaded = all;
  };
  load();
  return (socket) => {
    try {
      load();
    } catch (error) {
      log("WARN", `keeping the previous certificates: ${messageOf(error)}`);
    }
    inject(socket);
  };
}

// Clears what a killed process left behind, but never a file or a live socket.
async function clearSocketPath(path: string): Promise<void> {
  if (!existsSync(dirname(path))) throw new Error(`the folder ${dirname(path)} does not exist`);
  const found = lstatSync(path, { throwIfNoEntry: false });
  if (!found) return;
  if (!found.isSocket()) throw new Error(`${path} exists and is no socket`);
  const probe = net.connect(path);
  try {
    await once(probe, "connect");
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ECONNREFUSED") throw error;
    return rmSync(path);
  }
  probe.destroy();
  throw new Error(`${path} is in use by another process`);
}
