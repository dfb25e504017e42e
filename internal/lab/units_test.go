package lab_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/uet-go/uet/internal/lab"
)

func TestRateText(t *testing.T) {
	for text, want := range map[string]lab.Rate{"1gbit": 1e9, "2.5G": 25e8, "500 Mb/s": 5e8, "10Gbps": 1e10, "64kbit": 64e3} {
		var r lab.Rate
		assert.NoError(t, r.Set(text))
		assert.Equal(t, want, r, text)
	}
	for _, text := range []string{"", "100", "-1g", "1gbyte", "fast", "1e99g"} {
		assert.Error(t, new(lab.Rate).Set(text), text)
	}
}

func TestShareText(t *testing.T) {
	for text, want := range map[string]float64{"1%": 0.01, "0.25": 0.25, "100 %": 1, "0": 0} {
		var s lab.Share
		assert.NoError(t, s.Set(text))
		assert.InDelta(t, want, float64(s), 1e-12, text)
	}
	for _, text := range []string{"", "1", "5", "101%", "-1%", "NaN"} {
		assert.Error(t, new(lab.Share).Set(text), text)
	}
}
