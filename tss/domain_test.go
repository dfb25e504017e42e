package tss

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/uet-go/uet/wire"
)

var (
	start     = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	envelope4 = []byte{10, 0, 0, 1, 10, 0, 0, 2, 0x40, 0, 0x12, 0xb9, 0, 0, 0, 0}
	plaintext = []byte("\x10a PDS header, an SES header and a payload")
)

// newKeys returns fresh keys, after change has had its way with their file.
func newKeys(t require.TestingT, mode Mode, change func(*keyFile)) *Keys {
	keys, err := GenerateKeys(rand.Reader, KeyOptions{Mode: mode})
	require.NoError(t, err)
	return edit(t, keys, change)
}

func edit(t require.TestingT, keys *Keys, change func(*keyFile)) *Keys {
	f := keys.file
	if change != nil {
		change(&f)
	}
	keys, err := f.check()
	require.NoError(t, err)
	return keys
}

func join(t require.TestingT, keys *Keys) *Domain {
	d, err := NewDomain(keys, start, rand.Reader)
	require.NoError(t, err)
	return d
}

func sealIn(t require.TestingT, d *Domain, envelope, plain []byte) []byte {
	packet := make([]byte, len(plain)+d.Overhead())
	copy(packet[d.HeaderLen():], plain)
	require.NoError(t, d.Seal(envelope, packet))
	return packet
}

func seal(t require.TestingT, d *Domain) []byte { return sealIn(t, d, envelope4, plaintext) }

// open leaves the packet as it was.
func open(t require.TestingT, d *Domain, packet []byte) error {
	opened, err := d.Open(envelope4, slices.Clone(packet))
	if err == nil {
		require.Equal(t, plaintext, opened)
	}
	return err
}

func TestEveryBitIsAuthenticatedAndTheOffsetHidesTheRest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		offset := rapid.SampledFrom([]int{0, 16, 28, encryptNothing}).Draw(t, "encrypt offset")
		keys := newKeys(t, rapid.SampledFrom([]Mode{Direct, Cluster}).Draw(t, "mode"), func(f *keyFile) {
			f.SSI, f.EncryptOffset = rapid.Bool().Draw(t, "SSI"), uint16(offset)
		})
		sender, receiver := join(t, keys), join(t, keys)
		envelope := bytes.Repeat([]byte{7}, rapid.SampledFrom([]int{12, 16, 36, 40}).Draw(t, "envelope"))
		packet := sealIn(t, sender, envelope, plaintext)

		body := packet[sender.HeaderLen():][:len(plaintext)]
		readable := min(max(0, offset-sender.HeaderLen()), len(plaintext))
		require.Equal(t, plaintext[:readable], body[:readable])
		if readable < len(plaintext) {
			require.NotEqual(t, plaintext[readable:][:8], body[readable:][:8])
		}

		altered := slices.Concat(envelope, packet)
		bit := rapid.IntRange(0, 8*len(altered)-1).Draw(t, "bit")
		altered[bit/8] ^= 1 << (bit % 8)
		_, err := receiver.Open(altered[:len(envelope)], altered[len(envelope):])
		require.Error(t, err)
		require.Empty(t, receiver.sender.known, "a forgery must not be given a place")

		opened, err := receiver.Open(envelope, packet)
		require.NoError(t, err)
		require.Equal(t, plaintext, opened)
	})
}

func TestAuthenticateOffsetCanLeaveTheAddressesOut(t *testing.T) {
	keys := newKeys(t, Cluster, func(f *keyFile) { f.AuthenticateOffset = -8 })
	for at, want := range map[int]error{7: nil, 8: ErrAuth} {
		translated := slices.Clone(envelope4)
		translated[at]++
		require.Equal(t, want, open(t, join(t, keys), sealIn(t, join(t, keys), translated, plaintext)))
	}
}

func TestRefusalsNameTheirReason(t *testing.T) {
	keys := newKeys(t, Cluster, nil)
	sealWith := func(change func(*keyFile)) []byte { return seal(t, join(t, edit(t, keys, change))) }
	for _, c := range []struct {
		packet []byte
		want   error
	}{
		{plaintext, ErrNotSealed},
		{nil, ErrMalformed},
		{sealWith(nil)[:31], ErrMalformed},
		{sealWith(func(f *keyFile) { f.SSI = false }), ErrMalformed},
		{sealWith(func(f *keyFile) { f.SDI = f.SDI%maxSDI + 1 }), ErrOtherDomain},
		{sealWith(func(f *keyFile) { f.Key.AN = 1 }), ErrNoKey},
		{sealWith(func(f *keyFile) { f.Key = newKeys(t, Cluster, nil).file.Key }), ErrAuth},
	} {
		require.ErrorIs(t, open(t, join(t, keys), c.packet), c.want)
	}
}

func TestRotation(t *testing.T) {
	for _, mode := range []Mode{Cluster, Direct} {
		keys, now := newKeys(t, mode, nil), start
		early, late := join(t, keys), join(t, keys) // late's clock is behind
		for range 10 {
			old := seal(t, early)
			var err error
			keys, err = keys.Rotate(rand.Reader, now, time.Minute)
			require.NoError(t, err)
			_, err = keys.Rotate(rand.Reader, now.Add(119*time.Second), time.Minute)
			require.ErrorContains(t, err, "under way")
			for range 18 {
				require.NoError(t, early.Update(keys, now))
				require.NoError(t, late.Update(keys, now.Add(-50*time.Second)))
				require.NoError(t, open(t, late, seal(t, early)))
				require.NoError(t, open(t, early, seal(t, late)))
				now = now.Add(10 * time.Second)
			}
			require.ErrorIs(t, open(t, late, old), ErrNoKey)
		}
	}
}

func TestUpdateRefusesAnotherDomain(t *testing.T) {
	keys := newKeys(t, Cluster, nil)
	d := join(t, keys)
	require.ErrorContains(t, d.Update(newKeys(t, Direct, nil), start), "restart")
	require.NoError(t, open(t, d, seal(t, join(t, keys))))
}

func TestAutomaticRekey(t *testing.T) {
	keys := newKeys(t, Cluster, nil)
	// The last of these also carries into the epoch, which wraps.
	for _, last := range []uint64{1<<defaultRekeyShift - 1, maxCounter} {
		sender, receiver := join(t, keys), join(t, keys)
		sender.epoch, sender.counter = 0xffff, last
		before, after := seal(t, sender), seal(t, sender)
		require.NoError(t, open(t, receiver, after))
		require.NoError(t, open(t, receiver, before))
		require.Len(t, receiver.sender.known, 2)
	}
}

func TestASpentKeySealsNothing(t *testing.T) {
	direct, fixed := join(t, newKeys(t, Direct, nil)), join(t, newKeys(t, Cluster, func(f *keyFile) { f.Epoch = new(uint16) }))
	seal(t, direct)
	direct.sealed, fixed.counter = maxSeals-1, maxCounter-1
	for _, d := range []*Domain{direct, fixed} {
		require.False(t, d.CanSeal(2))
		require.ErrorIs(t, d.Seal(envelope4, seal(t, d)), ErrSpent)
	}
}

func TestFixedEpochsExpire(t *testing.T) {
	keys := newKeys(t, Cluster, func(f *keyFile) { f.Epoch = new(uint16(100)) })
	receiver, packet := join(t, keys), seal(t, join(t, keys))
	for epoch, want := range map[uint16]error{50: nil, 100: nil, 116: nil, 117: ErrLate} {
		require.NoError(t, receiver.Update(edit(t, keys, func(f *keyFile) { f.Epoch = &epoch }), start))
		require.Equal(t, want, open(t, receiver, packet), "at epoch %d", epoch)
	}
}

func TestFailureLimitLocksTheDomainUntilRotation(t *testing.T) {
	keys := newKeys(t, Cluster, func(f *keyFile) { f.AuthFailLimit = 2 })
	sender, receiver := join(t, keys), join(t, keys)
	for range 3 {
		require.NoError(t, open(t, receiver, seal(t, sender)))
		require.ErrorIs(t, open(t, receiver, append(seal(t, sender), 0)), ErrAuth)
	}
	require.ErrorIs(t, open(t, receiver, seal(t, sender)), ErrLocked)
	keys, err := keys.Rotate(rand.Reader, start.Add(-time.Hour), time.Minute)
	require.NoError(t, err)
	require.NoError(t, receiver.Update(keys, start))
	require.NoError(t, open(t, receiver, seal(t, join(t, keys))))
}

func TestTrimmedPacketsNeedAKnownKey(t *testing.T) {
	keys := newKeys(t, Cluster, nil)
	sender, receiver := join(t, keys), join(t, keys)
	_, err := receiver.OpenTrimmed(envelope4, seal(t, sender)[:40])
	require.ErrorIs(t, err, ErrNoKey)
	require.NoError(t, open(t, receiver, seal(t, sender)))
	for kept, want := range map[int]int{16: 0, 28: 12, 40: 16} {
		header, err := receiver.OpenTrimmed(envelope4, seal(t, sender)[:kept])
		require.NoError(t, err)
		require.Equal(t, plaintext[:want], header)
	}
}

// Every start is at the same address and time. In cluster mode no two share a
// key. In direct mode all do, and no two come within a key's life of one IV.
func TestStartsFromOneKeyFileRepeatNoKeyAndIV(t *testing.T) {
	const starts = 100_000
	for _, mode := range []Mode{Cluster, Direct} {
		keys := newKeys(t, mode, nil)
		type stream struct {
			keyPrint [wire.ICVLen]byte
			iv       [ivLen]byte
		}
		seen := make(map[stream]bool, starts)
		for range starts {
			d := join(t, keys)
			seal(t, d)
			var s stream
			d.sendKey.aead.Seal(s.keyPrint[:0], make([]byte, ivLen), nil, nil)
			if mode == Direct {
				copy(s.iv[:], d.iv[:ivLen-4]) // the rest counts the first 2^32 packets
			}
			seen[s] = true
		}
		require.Len(t, seen, starts, mode)
	}
}

func TestNoNonceRepeatsWhenAKeyFileIsRolledBack(t *testing.T) {
	keys := newKeys(t, Direct, nil)
	rotated, err := keys.Rotate(rand.Reader, start.Add(-time.Hour), time.Minute)
	require.NoError(t, err)
	d, seen := join(t, keys), map[[ivLen]byte]bool{}
	for _, k := range []*Keys{keys, rotated, keys, rotated} {
		require.NoError(t, d.Update(k, start))
		seal(t, d)
		seen[d.iv] = true
	}
	require.Len(t, seen, 4)
}

func TestDerivedKeysAreBounded(t *testing.T) {
	keys := newKeys(t, Cluster, nil)
	receiver, first := join(t, keys), seal(t, join(t, keys))
	require.NoError(t, open(t, receiver, first))
	for range maxDerivedKeys + 10 {
		require.NoError(t, open(t, receiver, seal(t, join(t, keys))))
	}
	require.Len(t, receiver.sender.known, maxDerivedKeys)
	require.NoError(t, open(t, receiver, first))
}

func TestDirectModeOverIPv6NeedsAnSSI(t *testing.T) {
	require.NoError(t, join(t, newKeys(t, Direct, nil)).CheckIPv6())
	require.Error(t, join(t, newKeys(t, Direct, func(f *keyFile) { f.SSI = false })).CheckIPv6())
}

func TestPrintingShowsNoSecret(t *testing.T) {
	keys := newKeys(t, Cluster, func(f *keyFile) { f.SDI = 7 })
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%x"} {
		require.Equal(t, "secure domain 7, cluster mode", fmt.Sprintf(verb, keys))
		require.Equal(t, "member of secure domain 7", fmt.Sprintf(verb, join(t, keys)))
	}
}
