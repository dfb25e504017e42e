package tss

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/uet-go/uet/wire"
)

const (
	// maxEnvelope is the length of two IPv6 addresses and a UDP header.
	maxEnvelope = 2*ipv6Len + 8
	// encryptNothing is an offset beyond the end of any packet.
	encryptNothing = math.MaxUint16
	// maxSeals is what one key may seal, just under UET's limit of 2^34.5.
	maxSeals = 1 << 34
	// halfEpochs divides past epochs from future ones.
	halfEpochs = 1 << 15
	// maxTrimmed is how much of a trimmed packet is of use: the longest PDS
	// request header.
	maxTrimmed = 16
)

// The reasons why a packet cannot be sealed or opened.
var (
	ErrSpent       = errors.New("the key has sealed as many packets as it safely can")
	ErrNotSealed   = errors.New("the packet is not sealed")
	ErrMalformed   = errors.New("the packet's TSS header is cut short or is not of the domain's form")
	ErrOtherDomain = errors.New("the packet is of another secure domain")
	ErrNoKey       = errors.New("the packet is sealed with a key that is retired or not yet installed")
	ErrLate        = errors.New("the packet's epoch has expired")
	ErrAuth        = errors.New("the packet was altered or is sealed with another key")
	ErrLocked      = errors.New("the domain has passed its limit of authentication failures")
)

// CanSeal reports whether n more packets can be sealed. With the default
// settings they always can; without automatic rekeying, a key runs out.
func (d *Domain) CanSeal(n int) bool {
	return d.sealed+uint64(n) <= maxSeals && (!d.fixedEpoch || d.counter+uint64(n) <= maxCounter)
}

// Seal seals a packet in place. Its first HeaderLen bytes and the rest of its
// Overhead at the end are room for the TSS header and the tag.
//
// The envelope is what is authenticated ahead of the packet: the source and
// destination IP addresses, then the UDP header with its final length and a
// zero checksum, or the entropy header.
func (d *Domain) Seal(envelope, packet []byte) error {
	if !d.CanSeal(1) {
		return ErrSpent
	}
	if d.counter > maxCounter {
		d.epoch, d.counter = d.epoch+1, 0
	}
	h := wire.TSS{HasSSI: d.SSI, AN: d.sender.an, SDI: d.SDI, SSI: d.ssi, Epoch: d.epoch, Counter: d.counter}
	h.Append(packet[:0])
	id, source := d.identify(&h, envelope)
	if d.sendKey == nil || d.sendKey.id != id {
		d.sendKey, d.sealed = d.sender.derive(id), 0
	}
	d.counter++
	d.sealed++

	d.sendKey.setIV(&d.iv, source, h.TSC())
	end := len(packet) - wire.ICVLen
	start := d.encryptedFrom(end)
	d.sendKey.aead.Seal(packet[start:start], d.iv[:], packet[start:end], d.associate(envelope, packet[:start]))
	return nil
}

// Open checks and decrypts a packet in place, and returns it from the PDS header
// on. The envelope is as for Seal. A packet that fails may be overwritten.
func (d *Domain) Open(envelope, packet []byte) ([]byte, error) {
	var h wire.TSS
	a, err := d.admit(&h, packet)
	if err != nil {
		return nil, err
	}
	end := len(packet) - wire.ICVLen
	if end < d.headerLen() {
		return nil, ErrMalformed
	}
	id, source := d.identify(&h, envelope)
	k := a.find(id)
	isNew := k == nil
	if isNew {
		k = a.derive(id)
	}
	k.setIV(&d.iv, source, h.TSC())
	start := d.encryptedFrom(end)
	if _, err := k.aead.Open(packet[start:start], d.iv[:], packet[start:], d.associate(envelope, packet[:start])); err != nil {
		d.failures++
		return nil, ErrAuth
	}
	if isNew {
		a.keep(k)
	}
	return packet[d.headerLen():end:end], nil
}

// OpenTrimmed decrypts, in place, the PDS header of a packet that a switch has
// cut short. The tag is gone, so the result is not authenticated and must lead
// to nothing but a NACK. It fails with ErrNoKey unless a whole packet has been
// opened with the same key.
func (d *Domain) OpenTrimmed(envelope, packet []byte) ([]byte, error) {
	var h wire.TSS
	a, err := d.admit(&h, packet)
	if err != nil {
		return nil, err
	}
	id, source := d.identify(&h, envelope)
	k := a.find(id)
	if k == nil {
		return nil, ErrNoKey
	}
	k.setIV(&d.iv, source, h.TSC())
	end := min(len(packet), d.headerLen()+maxTrimmed)
	start := d.encryptedFrom(end)
	// GCM encrypts by XOR, so sealing again decrypts. The new tag is discarded.
	d.associated = k.aead.Seal(d.associated[:0], d.iv[:], packet[start:end], nil)
	copy(packet[start:end], d.associated)
	return packet[d.headerLen():end:end], nil
}

// admit makes the checks that come before the tag's (UET §3.7.11.3).
func (d *Domain) admit(h *wire.TSS, packet []byte) (*association, error) {
	if len(packet) > 0 && wire.TypeOf(packet) != wire.TypeTSS {
		return nil, ErrNotSealed
	}
	if _, err := h.Parse(packet); err != nil {
		return nil, ErrMalformed
	}
	a, age := d.associations[h.AN], d.epoch-h.Epoch
	switch {
	case h.SDI != d.SDI:
		return nil, ErrOtherDomain
	case a == nil:
		return nil, ErrNoKey
	case h.HasSSI != d.SSI:
		return nil, ErrMalformed
	case d.fixedEpoch && age > d.EpochLifetime && age < halfEpochs:
		return nil, ErrLate
	case d.AuthFailLimit != 0 && d.failures > d.AuthFailLimit:
		return nil, ErrLocked
	}
	return a, nil
}

// identify returns which key a packet is sealed with, and the first four bytes
// of its IV.
func (d *Domain) identify(h *wire.TSS, envelope []byte) (id keyID, source uint32) {
	switch {
	case h.HasSSI:
		source = h.SSI
	case len(envelope) < 2*ipv6Len:
		source = binary.BigEndian.Uint32(envelope)
	default:
		source, id.source, id.size = h.SDI, [ipv6Len]byte(envelope), ipv6Len
	}
	if d.Mode == Direct {
		return keyID{}, source
	}
	if id.size == 0 {
		binary.BigEndian.PutUint32(id.source[:], source)
		id.size = ipv4Len
	}
	id.epoch, id.rekey = h.Epoch, uint32(h.Counter&d.rekeyMask>>d.RekeyShift)
	return id, source
}

// encryptedFrom returns where encryption starts in a packet whose tag is at end.
func (d *Domain) encryptedFrom(end int) int {
	return min(max(int(d.EncryptOffset), d.headerLen()), end)
}

// associate joins the data that is authenticated but not encrypted.
func (d *Domain) associate(envelope, readable []byte) []byte {
	envelope = envelope[max(0, len(envelope)+int(d.AuthenticateOffset)):]
	d.associated = append(append(d.associated[:0], envelope...), readable...)
	return d.associated
}
