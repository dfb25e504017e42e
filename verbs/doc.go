// Package verbs talks to RoCE programs that know nothing of UET, over plain
// reliable connections. It needs cgo, rdma-core and the build tag verbs.
//
// Between programs that both use package uet there is no need for it: set
// Config.Transports, and the same endpoint reaches peers over RoCE.
//
// A Conn is set up in two steps, so that receives can be posted before the peer
// may send. With the RDMA connection manager, as rping uses it, those are
// Resolve and Conn.Connect, or Listener.Next and Conn.Accept. For programs that
// exchange queue pair numbers by their own means, as ibv_rc_pingpong does, they
// are Open and Conn.Pair.
//
// Only RoCE v2 is supported. A Conn or Listener is for one goroutine at a time.
package verbs
