// Package tss is the Transport Security Sublayer of UET (§3.7): it seals and
// opens packets with AES-256-GCM under the keys of a secure domain.
//
// UET leaves key distribution to a management entity. Here a key file takes its
// place: [Keys] is that file's content, and a [Domain] is one sender and
// receiver that uses it. The package does no I/O and takes time and randomness
// from its caller.
//
// Direct and cluster modes are supported. Of client-server mode there is only
// the key derivation, [DeriveKey]: its two directions share one key, and the
// public sources do not say how they keep their nonces apart.
//
// TSS keeps no replay window. A replayed packet opens, and it is for the Packet
// Delivery Sublayer to recognise it as a duplicate.
package tss
