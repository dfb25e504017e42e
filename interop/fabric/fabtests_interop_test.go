//go:build interop

package fabric_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/uet-go/uet/internal/lab"
	"github.com/uet-go/uet/internal/lab/labtest"
)

const (
	uetPort          = 4793
	fabtestsOOBPort  = 3000
	fabtestsMustPass = "testdata/fabtests.txt"
)

// TestFabtests starts each program itself: the suite's own script kills every
// process named fi_*. "Not supported" is a non-zero exit status, and so fails.
func TestFabtests(t *testing.T) {
	bin := outside(t, "UET_FABTESTS")
	list, err := os.ReadFile(fabtestsMustPass)
	require.NoError(t, err)
	l := labtest.New(t, lab.Config{})
	server, client, env := l.Hosts[0], l.Hosts[1], providerEnv(t)
	for line := range strings.Lines(string(list)) {
		fields := words(strings.ReplaceAll(line, "SERVER", server.Addr.String()))
		if len(fields) == 0 || fields[0] == "#" {
			continue
		}
		kind, argv := fields[0], slices.Concat([]string{filepath.Join(bin, fields[1]), "-p", "uet"}, fields[2:])
		t.Run(strings.Join(fields[1:], " "), func(t *testing.T) {
			if kind == "unit" {
				job{host: server, env: env, argv: argv}.mustSucceed(t)
				return
			}
			serving := job{host: server, env: env, argv: append(argv, "-s", server.Addr.String())}.start(t)
			if kind == "oob" {
				serving.awaitPort(t, "tcp", fabtestsOOBPort)
			} else {
				serving.awaitPort(t, "udp", uetPort)
			}
			job{host: client, env: env, argv: append(argv, "-s", client.Addr.String(), server.Addr.String())}.mustSucceed(t)
			serving.mustSucceed(t)
		})
	}
}
