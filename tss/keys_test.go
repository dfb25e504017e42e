package tss

import (
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const secretText = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"

// shortFile is the least that version 1 allows, and must open for ever.
const shortFile = `{
"version": 1, "sdi": 258,
"key": {"secret": "` + secretText + `"}
}`

func TestKeyFileAsPeopleSaveIt(t *testing.T) {
	want, err := ParseKeys([]byte(shortFile))
	require.NoError(t, err)
	require.Equal(t, Cluster, want.file.Mode)
	require.Equal(t, [secretLen]byte(unhex(t, secretText)), want.current.secret)
	for name, text := range map[string]string{
		"BOM":         "\ufeff" + shortFile,
		"CRLF":        strings.ReplaceAll(shortFile, "\n", "\r\n"),
		"blank lines": "\n\n" + shortFile + "\n\n",
		"upper case":  strings.ToUpper(strings.Replace(shortFile, `"sdi"`, `"mode": "cluster", "sdi"`, 1)),
	} {
		got, err := ParseKeys([]byte(text))
		require.NoError(t, err, name)
		require.Equal(t, want.file.settings, got.file.settings, name)
		require.Equal(t, want.current, got.current, name)
	}
}

func TestBadKeyFilesNameTheCauseAndNoSecret(t *testing.T) {
	with := func(fields string) string { return strings.Replace(shortFile, `"key"`, fields+`, "key"`, 1) }
	next := `"next": {"secret": "` + secretText + `", `
	for text, want := range map[string]string{
		"":                         "line 1 is not valid JSON",
		secretText:                 "line 1 is not valid JSON",
		shortFile[:60]:             "line 3 is not valid JSON",
		shortFile + shortFile:      "line 4 is not valid JSON",
		`"` + secretText + `"`:     "not a JSON object",
		`{}`:                       `"version" is 0`,
		`{"version": 2, "new": 1}`: `"version" is 2`,
		`{"version": 1, "sdi": 1}`: `"secret" must be 64 hexadecimal digits`,
		strings.Replace(shortFile, "ff00", "ffzz", 1): `"secret" must be 64`,
		with(`"sdi": 0`):                    `"sdi" must be from 1`,
		with(`"sdi": 1122334455667788`):     `"sdi" must be a value of type uint32`,
		with(`"cipher": "none"`):            `unknown field "cipher"`,
		with(`"mode": "client-server"`):     `"cluster" or "direct"`,
		with(`"mode": "direct"`):            `"iv_mask" must be 24`,
		with(`"encrypt_offset": 12`):        `"encrypt_offset"`,
		with(`"authenticate_offset": 4`):    `"authenticate_offset"`,
		with(`"rekey_mask": "ff"`):          `"rekey_mask" must be 12`,
		with(`"epoch": 1, "ssi": false`):    `needs "ssi"`,
		with(next + `"an": 0}`):             `"an" must differ`,
		with(next + `"an": 2}`):             `"an" must be 0 or 1`,
		with(next + `"an": 1}`):             `"send_from" must be set`,
		with(next + `"send_from": "noon"}`): "must be times like",
	} {
		_, err := ParseKeys([]byte(text))
		require.ErrorContains(t, err, want, text)
		require.NotContains(t, err.Error(), "112233")
	}
}

func TestKeysSurviveEncoding(t *testing.T) {
	keys, err := GenerateKeys(rand.Reader, KeyOptions{Mode: Direct, AuthenticateOnly: true})
	require.NoError(t, err)
	keys, err = keys.Rotate(rand.Reader, start, time.Minute)
	require.NoError(t, err)
	text, err := keys.Encode()
	require.NoError(t, err)
	parsed, err := ParseKeys(text)
	require.NoError(t, err)
	require.Equal(t, keys, parsed)
}
