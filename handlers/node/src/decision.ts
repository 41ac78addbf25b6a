import { create } from "@bufbuild/protobuf";

import * as pb from "./gen/outrigger/v1/handler_pb.js";
import { stringify } from "./json.js";
import type { KubeObject } from "./request.js";
import { duration, messageOf, optionalDuration } from "./wire.js";

export interface DeleteOptions {
  /** A wave starts when all lower ones are gone. The default is 0. */
  wave?: number;
  /**
   * A grace period, counted from when the wave starts. It outlives restarts, and a later decision
   * that leaves the child out cancels it.
   */
  afterMs?: number;
  /** Count a child as gone only when its own dependents are. */
  waitForDependents?: boolean;
}

/** An entry of status.conditions. */
export interface Condition {
  type: string;
  status: "True" | "False" | "Unknown";
  reason: string;
  message?: string;
}

/** Collects a handler's answer. An untouched one creates and deletes nothing. Objects may hold bigints. */
export class Decision {
  readonly #out = create(pb.ReconcileResponseSchema);
  readonly #finalizers: string[];
  #broken: Error | undefined;

  private constructor(finalizers: string[]) {
    this.#finalizers = finalizers;
  }

  /** Returns what decide puts into a new Decision. */
  static async collect(finalizers: string[], decide: (d: Decision) => unknown): Promise<pb.ReconcileResponse> {
    const decision = new Decision(finalizers);
    const returned = await decide(decision);
    // It would pass for an empty decision.
    if (returned instanceof Object && returned.constructor === Object) {
      throw new TypeError("the function returned an object, which is ignored: call the methods of its Decision");
    }
    if (decision.#broken) throw decision.#broken;
    return decision.#out;
  }

  /**
   * Creates or updates a child. body holds all the fields that the controller owns. The shim fills in
   * apiVersion, kind, the link to the parent and, unless body has one, metadata.namespace. For sync
   * and finalize.
   */
  apply(relation: string, name: string, body: object): void {
    this.#encoding(`apply ${relation} "${name}"`, () => {
      const metadata = { ...asObject(asObject(body).metadata ?? {}), name };
      this.#out.applies.push(create(pb.ApplySchema, { relation, json: stringify({ ...body, metadata }) }));
    });
  }

  /** Asks for children from Request.related to be deleted. For prune and finalize. */
  delete(children: Iterable<KubeObject>, { wave, afterMs, waitForDependents }: DeleteOptions = {}): void {
    this.#encoding("delete", () => {
      const delay = optionalDuration(afterMs);
      for (const { relation, namespace, name } of children) {
        if (!relation) throw new TypeError("children must be objects from Request.related");
        const deletion = { relation, namespace, name, wave, delay, waitForDependents };
        this.#out.deletions.push(create(pb.DeletionSchema, deletion));
      }
    });
  }

  /** Removes all the controller's finalizers once this decision's deletions are complete. For finalize. */
  release(): void {
    for (const name of this.#finalizers) this.removeFinalizer(name);
  }

  /** Adds a declared finalizer before anything else is written. For sync. */
  addFinalizer(name: string): void {
    (this.#out.finalizers ??= create(pb.FinalizerPatchSchema)).add.push(name);
  }

  /** Removes one declared finalizer after everything else. For sync and finalize. */
  removeFinalizer(name: string): void {
    (this.#out.finalizers ??= create(pb.FinalizerPatchSchema)).remove.push(name);
  }

  /** Sets the JSON merge patch of the parent's labels, annotations or spec. For sync and finalize. */
  patchParent(patch: object): void {
    this.#encoding("parent patch", () => (this.#out.parentPatchJson = stringify(asObject(patch))));
  }

  /** Sets all the status fields that the controller owns: one left out is removed. For sync and finalize. */
  setStatus(status: object): void {
    this.#encoding("status", () => (this.#out.statusJson = stringify(asObject(status))));
  }

  /** Merges a condition into the status by its type. For sync and finalize. */
  setCondition(condition: Condition): void {
    this.#out.conditions.push(create(pb.ConditionSchema, condition));
  }

  /** Records a Normal Event on the parent. reason is one CamelCase word. */
  event(reason: string, message: string): void {
    this.#out.events.push(create(pb.EventSchema, { reason, message }));
  }

  /** Records a Warning Event on the parent. */
  warn(reason: string, message: string): void {
    this.#out.events.push(create(pb.EventSchema, { reason, message, warning: true }));
  }

  /** Asks for this phase again after so many milliseconds, even when nothing changed. */
  requeueAfter(ms: number): void {
    this.#out.requeueAfter = duration(ms);
  }

  /** Has the decision carried out, and the phase asked again with backoff. */
  retry(): void {
    this.#out.retry = true;
  }

  /** Gives one line on why, for whoever debugs this decision or waits for its deletion. */
  setReason(reason: string): void {
    this.#out.reason = reason;
  }

  // Fails the request even if the handler swallows the error: half a decision could release too soon.
  #encoding(what: string, step: () => unknown): void {
    try {
      step();
    } catch (cause) {
      throw (this.#broken = new Error(`${what}: ${messageOf(cause)}`, { cause }));
    }
  }
}

function asObject(value: unknown): Record<string, unknown> {
  if (Object.prototype.toString.call(value) !== "[object Object]") throw new TypeError("it needs a plain object");
  return value as Record<string, unknown>;
}
