import { type Duration, durationFromMs } from "@bufbuild/protobuf/wkt";

export const maxMessageBytes = 64 << 20;

export function duration(ms: number): Duration {
  if (!Number.isFinite(ms)) throw new TypeError(`${ms} is no number of milliseconds`);
  return durationFromMs(Math.round(ms));
}

export function optionalDuration(ms: number | undefined): Duration | undefined {
  return ms === undefined || ms === 0 ? undefined : duration(ms);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Runs step, and says in its error what was being done. */
export function explaining<T>(what: string, step: () => T): T {
  try {
    return step();
  } catch (cause) {
    throw new Error(`${what}: ${messageOf(cause)}`, { cause });
  }
}
