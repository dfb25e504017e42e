// Package roce carries the public API's operations over RoCE, as a sibling of
// the UET engine. Apart from the format, it needs the build tag verbs.
//
// A FEP listens through the connection manager on its own address and port. An
// endpoint connects to another on first use, with a reliable queue pair for each
// lane that it needs. A connection carries one end's operations and the other's
// answers, so two ends that connect at once never meet.
//
// Messages, atomics and the bookkeeping travel as records in rings (ring.go,
// record.go), and the target matches and authorizes them through package core.
// Writes and reads of memory that is or can be registered are one-sided
// (direct.go).
package roce
