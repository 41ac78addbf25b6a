import { timestampDate } from "@bufbuild/protobuf/wkt";

import type * as pb from "./gen/outrigger/v1/handler_pb.js";
import { parse } from "./json.js";

/** A Kubernetes object. */
export interface KubeObject {
  readonly apiVersion: string;
  readonly kind: string;
  readonly namespace: string;
  readonly name: string;
  readonly uid: string;
  readonly resourceVersion: string;
  readonly generation: bigint;
  readonly labels: Readonly<Record<string, string | undefined>>;
  readonly annotations: Readonly<Record<string, string | undefined>>;
  readonly finalizers: readonly string[];
  /** Unset until the object is being deleted. */
  readonly deletionTime: Date | undefined;
  readonly deleting: boolean;
  /** The relation that showed the object; empty for the parent. */
  readonly relation: string;
  /**
   * Parses the whole object, less managedFields and kubectl's last-applied annotation. An integer
   * that a number cannot hold exactly comes as a bigint. Nothing checks that it is a T.
   */
  decode<T = unknown>(): T;
}

/** What the shim shows a handler. */
export interface Request {
  readonly parent: KubeObject;
  /** The latest causes, for logs. Decide from the objects alone. */
  readonly triggers: readonly pb.Trigger[];
  /** This phase's failures in a row; lastError is the latest of them. */
  readonly attempt: number;
  readonly lastError: string;
  /** The decision will be shown and not carried out. */
  readonly dryRun: boolean;
  /** In finalize: the user wants everything kept, outside resources too. */
  readonly orphaning: boolean;
  /** In finalize: nothing can be created in the parent's namespace, and a missing input will not come back. */
  readonly namespaceTerminating: boolean;
  /** In finalize: the parent went before its finalizer took hold. Only deletions without a delay happen. */
  readonly unprotected: boolean;
  /** Aborts when the call is cancelled or past its deadline. Pass it to whatever you await. */
  readonly signal: AbortSignal;
  /** A relation's objects, sorted by namespace and name. A misspelt name throws, lest it read as "none". */
  related(relation: string): KubeObject[];
  /** The relation's first object of that name. */
  find(relation: string, name: string): KubeObject | undefined;
}

export function newRequest(
  message: pb.ReconcileRequest,
  parent: pb.KubeObject,
  relations: string[],
  signal: AbortSignal,
): Request {
  const shown = new Map(
    relations.map((name) => [name, message.related[name]?.items?.map((item) => newObject(item, name)) ?? []]),
  );
  const related = (relation: string): KubeObject[] => {
    const objects = shown.get(relation);
    if (!objects) throw new Error(`relation "${relation}" is not declared`);
    return [...objects];
  };
  return {
    parent: newObject(parent, ""),
    triggers: message.triggers,
    attempt: message.attempt,
    lastError: message.lastError,
    dryRun: message.dryRun,
    orphaning: message.orphaning,
    namespaceTerminating: message.namespaceTerminating,
    unprotected: message.unprotected,
    signal,
    related,
    find: (relation, name) => related(relation).find((object) => object.name === name),
  };
}

// The text stays in a closure, so that logging an object never prints a Secret's data.
function newObject(message: pb.KubeObject, relation: string): KubeObject {
  return {
    apiVersion: message.apiVersion,
    kind: message.kind,
    namespace: message.namespace,
    name: message.name,
    uid: message.uid,
    resourceVersion: message.resourceVersion,
    generation: message.generation,
    labels: message.labels,
    annotations: message.annotations,
    finalizers: message.finalizers,
    deletionTime: message.deletionTime && timestampDate(message.deletionTime),
    deleting: message.deletionTime !== undefined,
    relation,
    decode: <T>() => parse(message.json || "{}") as T,
  };
}
