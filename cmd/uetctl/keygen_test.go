package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func keygen(t *testing.T, args ...string) (code int, output string) {
	var out strings.Builder
	return run(t.Context(), append([]string{"keygen"}, args...), nil, &out, &out), out.String()
}

func TestKeygenWritesAPrivateFileAndRotatesIt(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "job.key")
	for _, step := range []struct {
		flags   []string
		code    int
		says    string
		secrets int
	}{
		{nil, 0, "cluster mode", 1},
		{nil, exitFault, "already exists", 1},
		{[]string{"--delay", "1s"}, exitTrouble, "needs --rotate", 1},
		{[]string{"--mode", "open"}, exitTrouble, `"cluster" or "direct"`, 1},
		{[]string{"--rotate"}, 0, "in 1m0s", 2},
		{[]string{"--rotate"}, exitFault, "under way", 2},
	} {
		code, output := keygen(t, append(step.flags, path)...)
		require.Equal(t, step.code, code, output)
		require.Contains(t, output, step.says)
		require.NotRegexp(t, "[0-9a-f]{32}", output)

		text, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, step.secrets, strings.Count(string(text), `"secret"`))
		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		require.Len(t, entries, 1)
		info, err := entries[0].Info()
		require.NoError(t, err)
		require.Equal(t, os.FileMode(0o600), info.Mode())
	}
}

func TestKeygenRefusesToRotateWhatIsNotAKeyFile(t *testing.T) {
	for path, want := range map[string]string{
		filepath.Join(t.TempDir(), "absent"): "no such file",
		os.DevNull:                           "not valid JSON",
		"/dev/zero":                          "larger than 64 KiB",
	} {
		code, output := keygen(t, "--rotate", path)
		require.Equal(t, exitTrouble, code)
		require.Contains(t, output, want)
	}
}

func TestRotationByRootKeepsTheOwner(t *testing.T) {
	const nobody = 65534
	path := filepath.Join(t.TempDir(), "job.key")
	code, output := keygen(t, path)
	require.Zero(t, code, output)
	if err := os.Chown(path, nobody, nobody); err != nil {
		t.Skip("giving a file away needs CAP_CHOWN:", err)
	}
	code, output = keygen(t, "--rotate", path)
	require.Zero(t, code, output)
	var info syscall.Stat_t
	require.NoError(t, syscall.Stat(path, &info))
	require.EqualValues(t, nobody, info.Uid)
}
