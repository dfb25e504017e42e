// Package uet is Ultra Ethernet Transport 1.0 in userspace.
//
// [Open] claims an address and returns a [FEP], on which [FEP.NewEndpoint]
// opens endpoints. Peers exchange each endpoint's [Address] by any means, or
// name a host's first endpoint by its IP address alone, and [FEP.AddPeer] turns
// an address into a handle.
//
// There are two ways to move data. [Endpoint.Post] and [Endpoint.Poll] are
// batched and allocate nothing, and [Endpoint.Wait] sleeps until there is
// something to poll. [Endpoint.Do], [Endpoint.Send] and their kin block until
// one operation has ended. Both run the protocol on the calling goroutine; a
// background goroutine takes over whenever nobody is calling.
//
// An operation's buffers belong to the endpoint until its completion, and every
// operation that was accepted ends in exactly one. Packets take many paths, so
// operations overtake one another unless they ask for [Ordered] or [Fence].
//
// Everything in the package is safe for concurrent use.
package uet
