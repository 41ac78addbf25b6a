export function log(level: "INFO" | "WARN", message: string): void {
  console.error("%s %s %s", new Date().toISOString(), level, message);
}
