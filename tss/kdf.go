package tss

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/subtle"
	"encoding/binary"
)

const (
	secretLen = 32
	ivLen     = 12
	ipv4Len   = 4
	ipv6Len   = 16
)

// A Mode says how the key of a packet follows from its domain's key.
type Mode string

// The modes of UET §3.7.8.
const (
	// Direct mode seals with the domain's key itself.
	Direct Mode = "direct"
	// Cluster mode derives a key for each sender, and a new one from time to time.
	Cluster Mode = "cluster"
	// ClientServer mode derives a key for each client. Only DeriveKey takes it.
	ClientServer Mode = "client-server"
)

// A Derivation says which of a domain's derived keys is wanted.
type Derivation struct {
	// Mode is ClientServer, or else taken to be Cluster.
	Mode  Mode
	Epoch uint16
	// Rekey is the masked and shifted packet counter. ClientServer ignores it.
	Rekey uint32
	// Source is the SSI or IP address, 4 or 16 bytes long, of the sender or, in
	// ClientServer mode, of the client.
	Source []byte
}

// DeriveKey returns a packet key and its IV mask, by the key derivation
// function of UET §3.7.8.4: NIST SP 800-108 in counter mode with AES-256-CMAC.
func DeriveKey(domainKey [32]byte, d Derivation) (key [32]byte, ivMask [12]byte) {
	return newCMAC(&domainKey).derive(d)
}

// A cmac computes AES-CMAC (NIST SP 800-38B), which the standard library keeps
// to itself.
type cmac struct {
	block         cipher.Block
	whole, padded [aes.BlockSize]byte // the subkeys for each kind of last block
	state         [aes.BlockSize]byte
}

func newAES(key *[secretLen]byte) cipher.Block {
	block, err := aes.NewCipher(key[:])
	if err != nil {
		panic(err) // only a wrong length fails, and the type rules that out
	}
	return block
}

func newCMAC(key *[secretLen]byte) *cmac {
	c := &cmac{block: newAES(key)}
	c.block.Encrypt(c.state[:], c.state[:])
	c.whole = double(c.state)
	c.padded = double(c.whole)
	return c
}

// double multiplies by x in GF(2^128), in constant time.
func double(b [aes.BlockSize]byte) [aes.BlockSize]byte {
	const reduction = 0x87
	high, low := binary.BigEndian.Uint64(b[:]), binary.BigEndian.Uint64(b[8:])
	binary.BigEndian.PutUint64(b[:], high<<1|low>>63)
	binary.BigEndian.PutUint64(b[8:], low<<1^high>>63*reduction)
	return b
}

func (c *cmac) sum(message []byte) [aes.BlockSize]byte {
	state := c.state[:]
	clear(state)
	for ; len(message) > aes.BlockSize; message = message[aes.BlockSize:] {
		subtle.XORBytes(state, state, message)
		c.block.Encrypt(state, state)
	}
	subtle.XORBytes(state, state, message)
	subkey := &c.whole
	if len(message) < aes.BlockSize {
		state[len(message)] ^= 0x80
		subkey = &c.padded
	}
	subtle.XORBytes(state, state, subkey[:])
	c.block.Encrypt(state, state)
	return c.state
}

func (c *cmac) derive(d Derivation) (key [secretLen]byte, ivMask [ivLen]byte) {
	be := binary.BigEndian
	label := "U1"
	if d.Mode == ClientServer {
		label, d.Rekey = "U2", 0
	}
	input := make([]byte, 1, 2*aes.BlockSize) // the first byte numbers the block
	input = append(append(input, label...), 0)
	if len(d.Source) == ipv6Len {
		input = be.AppendUint32(input, 0)
	}
	input = append(be.AppendUint32(be.AppendUint16(input, d.Epoch), d.Rekey), d.Source...)
	input = be.AppendUint16(input, 8*(secretLen+ivLen))

	output := make([]byte, 0, 3*aes.BlockSize)
	for len(output) < secretLen+ivLen {
		input[0]++
		block := c.sum(input)
		output = append(output, block[:]...)
	}
	return [secretLen]byte(output), [ivLen]byte(output[secretLen:])
}
