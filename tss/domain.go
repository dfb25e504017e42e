package tss

import (
	"crypto/fips140"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/uet-go/uet/wire"
)

// A Domain is one member of a secure domain: it seals its own packets and opens
// everyone's. It is not safe for concurrent use. It allocates only when it meets
// a new key.
//
// Members share a key file and nothing else, so each keeps its nonces its own by
// drawing its SSI and its first timestamp counter (TSC) at random. The TSC then
// only grows, even across a change of key.
type Domain struct {
	settings
	rekeyMask  uint64
	fixedEpoch bool

	associations [2]*association // by AN; nil if not accepted
	failures     uint64          // of authentication, since a key was last retired

	sender  *association
	sendKey *packetKey // nil until the next packet derives it
	sealed  uint64     // with sendKey
	ssi     uint32
	epoch   uint16
	counter uint64 // of the next packet; past maxCounter when spent

	iv         [ivLen]byte
	associated []byte
}

// NewDomain joins the secure domain that keys describes, as it is at the given
// time. Random must be cryptographically secure. A Domain made for the zero
// time opens packets under both keys of a rotation, which suits reading a
// capture.
func NewDomain(keys *Keys, now time.Time, random io.Reader) (*Domain, error) {
	if fips140.Enforced() {
		return nil, errors.New("TSS makes its own GCM nonces, which GODEBUG=fips140=only forbids")
	}
	var drawn struct {
		SSI     uint32
		Epoch   uint16
		Counter uint64
	}
	if err := binary.Read(random, binary.BigEndian, &drawn); err != nil {
		return nil, fmt.Errorf("drawing an SSI: %w", err)
	}
	d := &Domain{
		settings:   keys.file.settings,
		rekeyMask:  keys.rekeyMask,
		fixedEpoch: keys.file.Epoch != nil,
		epoch:      drawn.Epoch,
		counter:    drawn.Counter & maxCounter,
	}
	if d.SSI {
		d.ssi = drawn.SSI
	}
	if d.fixedEpoch {
		d.counter /= 2 // there is no next epoch to carry into, so leave room
	}
	return d, d.Update(keys, now)
}

// Update takes up a new version of the key file, or the same one at a later
// time. Only the keys, their times and a fixed epoch may differ from those that
// the Domain was made with; otherwise Update fails and changes nothing.
func (d *Domain) Update(keys *Keys, now time.Time) error {
	f := &keys.file
	if f.settings != d.settings || (f.Epoch != nil) != d.fixedEpoch {
		return errors.New("the domain's SDI or settings have changed, which takes a restart")
	}
	if d.fixedEpoch {
		d.epoch = *f.Epoch
	}
	var wanted [2]*key
	sendAN := keys.current.an
	wanted[sendAN] = &keys.current
	if keys.next != nil {
		wanted[keys.next.an] = keys.next
		if !now.Before(f.Next.SendFrom) {
			sendAN = keys.next.an
		}
		if !now.Before(f.Next.OnlyFrom) {
			wanted[keys.current.an] = nil
		}
	}
	for an, k := range wanted {
		d.install(an, k)
	}
	if d.sender != d.associations[sendAN] {
		d.sender, d.sendKey, d.sealed = d.associations[sendAN], nil, 0
	}
	return nil
}

// install makes k, which may be nil, the key that an selects.
func (d *Domain) install(an int, k *key) {
	if old := d.associations[an]; old != nil {
		if k != nil && old.key == *k {
			return
		}
		d.associations[an], d.failures = nil, 0
	}
	if k != nil {
		d.associations[an] = newAssociation(*k, d.Mode)
	}
}

// HeaderLen returns the length of the domain's TSS header.
func (d *Domain) HeaderLen() int { return d.headerLen() }

// Overhead returns how many bytes a seal adds to a packet: header and tag.
func (d *Domain) Overhead() int { return d.headerLen() + wire.ICVLen }

// CheckIPv6 returns an error if the domain cannot be used over IPv6, where in
// direct mode only an SSI tells the senders' nonces apart (UET §3.7.7).
func (d *Domain) CheckIPv6() error {
	if d.Mode == Direct && !d.SSI {
		return errors.New(`direct mode over IPv6 needs "ssi" to be true in the key file`)
	}
	return nil
}

// Format prints the domain's SDI, whatever the verb, and so no secret.
func (d *Domain) Format(s fmt.State, _ rune) {
	_, _ = fmt.Fprintf(s, "member of secure domain %d", d.SDI)
}
