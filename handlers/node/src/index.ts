// Write an Outrigger handler: declare a Controller, give it functions, and pass it to main.

export { owned, tracked } from "./controller.js";
export type { Controller, Finalizer, Func, Link, Relation, Role } from "./controller.js";
export type { Condition, Decision, DeleteOptions } from "./decision.js";
export { PermanentError } from "./handler.js";
export { main } from "./main.js";
export type { KubeObject, Request } from "./request.js";
