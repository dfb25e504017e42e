package tss

import (
	"crypto/cipher"
	"encoding/binary"
)

// maxDerivedKeys bounds the keys, of about 1 KiB each, kept for one AN. Beyond
// it the oldest is dropped, and derived again if its sender is heard from.
const maxDerivedKeys = 1 << 14

// A keyID holds what the derivation of a cluster mode key depends on.
type keyID struct {
	source [ipv6Len]byte
	rekey  uint32
	epoch  uint16
	size   uint16 // of source
}

// A packetKey seals and opens packets.
type packetKey struct {
	id     keyID
	aead   cipher.AEAD
	ivMask [ivLen]byte
}

func newPacketKey(id keyID, secret [secretLen]byte, ivMask [ivLen]byte) *packetKey {
	aead, err := cipher.NewGCM(newAES(&secret))
	if err != nil {
		panic(err) // only under GODEBUG=fips140=only, which NewDomain refuses
	}
	return &packetKey{id: id, aead: aead, ivMask: ivMask}
}

// setIV makes the nonce of a packet (UET §3.7.5.5).
func (k *packetKey) setIV(iv *[ivLen]byte, source uint32, tsc uint64) {
	be := binary.BigEndian
	be.PutUint32(iv[:], source^be.Uint32(k.ivMask[:]))
	be.PutUint64(iv[4:], tsc^be.Uint64(k.ivMask[4:]))
}

// An association is one of a domain's keys, with those derived from it. In
// direct mode every keyID is zero, and nothing is derived.
type association struct {
	key
	kdf *cmac // nil in direct mode

	last   *packetKey
	known  map[keyID]*packetKey
	order  []keyID // a ring, once full
	oldest int
}

func newAssociation(k key, mode Mode) *association {
	if mode == Direct {
		return &association{key: k, last: newPacketKey(keyID{}, k.secret, k.ivMask)}
	}
	return &association{key: k, kdf: newCMAC(&k.secret), known: map[keyID]*packetKey{}}
}

// find returns a key that has been kept, or nil.
func (a *association) find(id keyID) *packetKey {
	if a.last == nil || a.last.id != id {
		a.last = a.known[id]
	}
	return a.last
}

func (a *association) derive(id keyID) *packetKey {
	if a.kdf == nil {
		return a.last
	}
	secret, ivMask := a.kdf.derive(Derivation{Mode: Cluster, Epoch: id.epoch, Rekey: id.rekey, Source: id.source[:id.size]})
	return newPacketKey(id, secret, ivMask)
}

// keep stores a key. It is called only once the key has opened a packet, so
// that forged headers cannot evict real senders.
func (a *association) keep(k *packetKey) {
	if len(a.order) < maxDerivedKeys {
		a.order = append(a.order, k.id)
	} else {
		delete(a.known, a.order[a.oldest])
		a.order[a.oldest] = k.id
		a.oldest = (a.oldest + 1) % maxDerivedKeys
	}
	a.known[k.id] = k
}
