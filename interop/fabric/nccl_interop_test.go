//go:build interop

package fabric_test

import (
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/uet-go/uet/internal/lab"
	"github.com/uet-go/uet/internal/lab/labtest"
)

func TestNCCLPlugin(t *testing.T) {
	plugin := outside(t, "UET_NCCL_PLUGIN")
	env := slices.Concat(libfabric2(t, sampleConfig(t), "NCCL_NET=AWS Libfabric"), guideVariables, logged,
		words("NCCL_NET_GDR_LEVEL=5 NCCL_CROSS_NIC=1 NCCL_BUFFSIZE=8388608"))
	driver := compile(t, "nccl_driver", words("gcc testdata/nccl_driver.c -ldl")...)
	for _, mtu := range []int{1500, 9000} {
		t.Run("MTU "+strconv.Itoa(mtu), func(t *testing.T) {
			l := labtest.New(t, lab.Config{MTU: mtu, Paths: 4})
			handle := filepath.Join(t.TempDir(), "handle")
			receiver := job{host: l.Hosts[0], env: env, argv: []string{driver, plugin, "receive", handle}}.start(t)
			sent := job{host: l.Hosts[1], env: env, argv: []string{driver, plugin, "send", handle}}.mustSucceed(t)
			received := receiver.mustSucceed(t)
			assert.Contains(t, sent, "Selected provider is uet")
			assert.Contains(t, received, "8 messages verified")
			assert.Greater(t, counted(received, "rx_payload_bytes"), uint64(17<<20))
		})
	}
}
