// Ask a controller one question, with no socket and no cluster.

import { create } from "@bufbuild/protobuf";
import { timestampFromDate } from "@bufbuild/protobuf/wkt";

import { type Controller, phases } from "./controller.js";
import * as pb from "./gen/outrigger/v1/handler_pb.js";
import { Handler } from "./handler.js";
import { stringify } from "./json.js";

/** A Kubernetes object, which may leave out apiVersion and kind. */
export interface Manifest {
  metadata?: {
    namespace?: string;
    name?: string;
    uid?: string;
    resourceVersion?: string;
    generation?: number;
    labels?: Record<string, string>;
    annotations?: Record<string, string>;
    finalizers?: string[];
    deletionTimestamp?: string;
  };
  [field: string]: unknown;
}

/** What the controller is shown. */
export interface Question {
  parent: Manifest;
  related?: Record<string, Manifest[]>;
  attempt?: number;
  lastError?: string;
  dryRun?: boolean;
  orphaning?: boolean;
  namespaceTerminating?: boolean;
  unprotected?: boolean;
}

/** Returns the controller's decision, or throws what its function threw. */
export async function ask(
  c: Controller,
  phase: "prune" | "sync" | "finalize",
  { parent, related = {}, ...flags }: Question,
): Promise<pb.ReconcileResponse> {
  const request = create(pb.ReconcileRequestSchema, { ...flags, controller: c.name, phase: phases[phase] });
  request.parent = message(parent, c);
  for (const [name, manifests] of Object.entries(related)) {
    const relation = c.relations?.find((declared) => declared.name === name);
    if (!relation) throw new Error(`controller ${c.name} declares no relation "${name}"`);
    const key = (item: pb.KubeObject) => `${item.namespace} ${item.name}`;
    const items = manifests.map((manifest) => message(manifest, relation)).sort((a, b) => (key(a) < key(b) ? -1 : 1));
    request.related[name] = create(pb.KubeObjectListSchema, { items });
  }
  return new Handler([c]).decide(request, new AbortController().signal);
}

function message(manifest: Manifest, { apiVersion, kind }: { apiVersion: string; kind: string }): pb.KubeObject {
  const { generation = 0, deletionTimestamp, ...metadata } = manifest.metadata ?? {};
  return create(pb.KubeObjectSchema, {
    ...metadata,
    apiVersion,
    kind,
    generation: BigInt(generation),
    deletionTime: deletionTimestamp ? timestampFromDate(new Date(deletionTimestamp)) : undefined,
    json: stringify(manifest),
  });
}
