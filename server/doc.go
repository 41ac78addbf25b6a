// Package server hosts Outrigger handlers written in Go.
//
// A handler declares a [Controller] and sets a function for each phase that it wants to be
// asked. Each function reads a [Request] and fills in a [Decision], which the shim carries out.
// A handler needs no Kubernetes client and no credentials.
//
// Any answer may be lost and asked for again, so side effects must be idempotent. Functions run
// concurrently, and PRUNE may run while a SYNC of the same parent is busy.
//
// [Main] is a whole program, [Serve] is for programs with flags of their own, and package
// servertest asks a controller without a socket.
package server
