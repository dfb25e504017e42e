package cms

import (
	"math/rand/v2"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
)

const (
	mtu = 4200
	us  = time.Microsecond
)

func newContext(o Options) (*Manager, *Context) {
	m, c := New(o, rand.New(rand.NewPCG(1, 2))), new(Context)
	m.Init(c, 0, false)
	return m, c
}

func TestSpecifiedParameters(t *testing.T) {
	m, c := newContext(Options{Trimming: true})
	assert.Equal(t, 225000, c.Window())
	assert.Equal(t, 9*us, m.Options().TargetDelay)
	assert.InDelta(t, 1.4, m.gains.proportional, 1e-9)
	assert.InDelta(t, 21000, m.gains.fair, 1e-9)
	assert.InDelta(t, 630, m.gains.steady, 1e-9)
	assert.InDelta(t, 0.25, m.gains.fast, 1e-9)

	m, _ = newContext(Options{})
	assert.Equal(t, 12*us, m.Options().TargetDelay)
	assert.Equal(t, 48*us, m.gains.quickDelay)
}

func TestHostProfileReportsWhatItChanged(t *testing.T) {
	m, c := newContext(Options{Algorithm: RCCC, TargetDelay: 400, Jitter: 100 * us, Paths: 48})
	assert.Equal(t, Both, m.Options().Algorithm)
	assert.Equal(t, 200*us, m.Options().TargetDelay)
	assert.Equal(t, 32, m.Options().Paths)
	assert.Equal(t, 16*mtu, c.Room())
}

func TestContextIsSmall(t *testing.T) {
	assert.LessOrEqual(t, int(unsafe.Sizeof(Context{})), 440)
}
