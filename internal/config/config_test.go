package config

import (
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const sampleFile = "testdata/uet_provider.json"

var sample = Config{
	Profile: ProfileAIFull, Port: 4793, PayloadSize: 4096, MaxMessageSize: 1 << 30, PDCPoolSize: 65536,
	Spraying: SprayPerPacket, PathSelector: PathBitmap, EntropyMask: 0xFFFF,
	Congestion: CongestionHybrid, RTTSampleInterval: 10 * time.Microsecond, TargetDelay: 400, Trimming: true,
	ZeroCopyHBM: true, DMABufPeerDirect: true, DeferThreshold: 65536,
}

func fileWith(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "uet.json")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func loadVariables(t *testing.T, variables ...string) (*Loaded, error) {
	return Load(Sources{File: fileWith(t, "{}"), Environment: variables})
}

func TestSampleLoadsHoweverItWasSaved(t *testing.T) {
	data, err := os.ReadFile(sampleFile)
	require.NoError(t, err)
	clean := string(data)
	for name, content := range map[string]string{
		"unchanged":     clean,
		"BOM and CRLF":  "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"upper case":    strings.ReplaceAll(strings.ToUpper(clean), "TRUE", "true"),
		"lower case":    strings.ToLower(clean),
		"quoted values": strings.NewReplacer("4096", `" 4K "`, "true", `"Yes"`).Replace(clean),
		"floats":        strings.NewReplacer("4793", "4793.0", "400", "4e2", `"1.0"`, "1").Replace(clean),
	} {
		l, err := Load(Sources{Environment: []string{"FI_UET_CONFIG=" + fileWith(t, content)}})
		require.NoError(t, err, name)
		assert.Equal(t, sample, l.Config, name)
	}
}

func TestSampleWarnsOfWhatItCannotHave(t *testing.T) {
	unmet := strings.Join(Unmet(sample), "\n")
	for _, want := range []string{"65536, using 65535", "0xffff, using 0x3f", "400ns, using 200µs", "zero_copy_hbm", "dmabuf_peer_direct"} {
		assert.Contains(t, unmet, want)
	}
	assert.Empty(t, Unmet(Config{}))
	assert.Equal(t, 65535, sample.WithDefaults().PDCPoolSize)
}

func TestDeploymentGuideVariables(t *testing.T) {
	l, err := loadVariables(t, "FI_PROVIDER=uet", "FI_UET_PROFILE=ai_full", "FI_UET_PACKET_SPRAYING=0",
		"FI_UET_CONGESTION_CONTROL=Rccc", "FI_UET_ENABLE_TRIMMING=1", "FI_UET_UDP_PORT=4793",
		"FI_UET_LINK=UDP", "FI_UET_IFACE=eth0", "FI_UET_JOB_ID=010", "FI_UET_MTU=")
	require.NoError(t, err)
	assert.Equal(t, Config{Profile: ProfileAIFull, Spraying: SprayPerFlow, Congestion: CongestionRCCC,
		Trimming: true, Port: 4793, Link: LinkUDP, Interface: "eth0", JobID: 10}, l.Config)
	assert.Empty(t, l.Warnings)
}

func TestLaterSourcesWinAndAreRemembered(t *testing.T) {
	l, err := Load(Sources{
		File:        sampleFile,
		Environment: []string{"FI_UET_CONFIG=/absent", "FI_UET_MTU=2048", "FI_UET_PROFILE=HPC", "FI_UET_TYPO=1"},
		Flags:       map[string]string{"mtu": "1024", "enable-trimming": "false"},
	})
	require.NoError(t, err)
	got := make(map[string]string)
	for _, s := range Settings() {
		got[s.Name] = s.Format(&l.Config) + " from " + l.Origin(s)
	}
	assert.Equal(t, "1024 from --mtu", got["mtu"])
	assert.Equal(t, "false from --enable-trimming", got["enable_trimming"])
	assert.Equal(t, "HPC from FI_UET_PROFILE", got["profile"])
	assert.Equal(t, "4793 from "+sampleFile, got["udp_port"])
	assert.Equal(t, "auto from default", got["link"])
	require.Len(t, l.Warnings, 1)
	assert.Contains(t, l.Warnings[0], "FI_UET_TYPO")
}

func TestJobIDFromSlurm(t *testing.T) {
	for variables, want := range map[string]uint32{
		"":                                  1,
		"SLURM_JOB_ID=77":                   77,
		"SLURM_JOB_ID=16777215":             1<<24 - 1,
		"SLURM_JOB_ID=16777217":             2,
		"SLURM_JOB_ID=77 FI_UET_JOB_ID=0x9": 9,
	} {
		l, err := loadVariables(t, strings.Fields(variables)...)
		require.NoError(t, err)
		assert.Equal(t, want, l.Config.WithDefaults().JobID, variables)
	}
}

func TestTypedZeroIsNotTheDefault(t *testing.T) {
	l, err := loadVariables(t, "FI_UET_JITTER=0", "FI_UET_DSCP_CONTROL=0", "FI_UET_DEFER_THRESHOLD=0")
	require.NoError(t, err)
	c := l.Config.WithDefaults()
	assert.Negative(t, c.Jitter)
	assert.Zero(t, c.DSCP.Control.DSCP())
	assert.Equal(t, 1, c.DeferThreshold)
}

func TestBadFilesNameTheCause(t *testing.T) {
	for content, want := range map[string]string{
		`{"fabric_config": {"profil": 1}}`:              `fabric_config: unknown key "profil"; use profile, udp_port,`,
		`{"fabric": {}}`:                                `unknown key "fabric"; use provider, version, network,`,
		`{"fabric_config": {"profile": "AI"}}`:          `profile: "AI" is not valid; use ALL, AI_BASE, AI_FULL or HPC`,
		`{"fabric_config": {"udp_port": 65536}}`:        `udp_port: "65536" is not valid; use 1 to 65535`,
		`{"fabric_config": {"psn_window": 200}}`:        "a multiple of 128",
		`{"fabric_config": {"mtu": 1024, "MTU": 2048}}`: "mtu is given twice",
		`{"network": {"interface": ["a"]}}`:             "takes a single value",
		`{"network": 3}`:                                "network: not a JSON object",
		`{"version": "2.0"}`:                            "not a format that this release reads",
		`{"provider": "tcp"}`:                           "use uet",
		"{\n\n// comment\n}":                            "line 3: not JSON",
		"":                                              "line 1: not JSON",
		"\xff\xfe{\x00}\x00":                            "save it as UTF-8",
		strings.Repeat(" ", maxFileSize) + "{}":         "too large",
	} {
		_, err := Load(Sources{File: fileWith(t, content)})
		assert.ErrorContains(t, err, want)
	}
	_, err := Load(Sources{File: filepath.Join(t.TempDir(), "absent")})
	assert.ErrorIs(t, err, os.ErrNotExist)
	_, err = loadVariables(t, "FI_UET_LINK=dpdk")
	assert.EqualError(t, err, `FI_UET_LINK: "dpdk" is not valid; use auto, xdp or udp`)
}

func TestValidate(t *testing.T) {
	require.NoError(t, Config{}.Validate())
	require.NoError(t, Config{PrivatePort: 16448, Bind: netip.IPv6Loopback(), Jitter: -1}.Validate())
	for want, c := range map[string]Config{
		"link":                          {Link: 9},
		"packet_spraying_mode":          {Spraying: 2},
		"job_id":                        {JobID: 1 << 24},
		"mtu":                           {PayloadSize: -1},
		"peer_timeout_s":                {PeerTimeout: -time.Second},
		"deferred_send_threshold_bytes": {DeferThreshold: -1},
		"dscp_control":                  {DSCP: Codepoints{Control: 65}},
		"must differ":                   {Trimming: true, DSCP: Codepoints{Trimmed: 8}},
		"among the source ports":        {Port: 18515},
		"outside the private blocks":    {PrivatePort: 16384},
		"past port 65535":               {HomePort: 60032},
		"no ports directly over IP":     {PrivatePort: 16448, IPProtocol: 253},
	} {
		assert.ErrorContains(t, c.Validate(), want)
	}
}

// TestEveryFieldHasOneSetting fails when a field is added without a row in the table.
func TestEveryFieldHasOneSetting(t *testing.T) {
	var check func(c *Config, v reflect.Value)
	check = func(c *Config, v reflect.Value) {
		for field, value := range v.Fields() {
			if !field.IsExported() {
				continue
			}
			switch {
			case field.Name == "Logger":
				continue
			case field.Name == "DSCP":
				check(c, value)
				continue
			case field.Name == "Bind":
				c.Bind = netip.IPv6Loopback()
			case value.CanInt():
				value.SetInt(1)
			case value.CanUint():
				value.SetUint(1)
			case value.Kind() == reflect.Bool:
				value.SetBool(true)
			default:
				value.SetString("x")
			}
			changed := 0
			for _, s := range Settings() {
				if s.Format(c) != s.Format(new(Config)) {
					changed++
				}
			}
			assert.Equal(t, 1, changed, field.Name)
			value.SetZero()
		}
	}
	var c Config
	check(&c, reflect.ValueOf(&c).Elem())
}

func TestWhatIsAcceptedPrintsAndLoadsAgain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`-?(0x)?[0-9]{1,6}(\.[0-9])?(e[0-9])?(k|M|us|ms)?|on|off|hpc|::1`).Draw(t, "text")
		for _, s := range Settings() {
			var first, second Config
			if s.set(&first, text) == nil {
				require.NoError(t, s.set(&second, s.Format(&first)), s.Key)
				require.Equal(t, first, second, s.Key)
			}
		}
	})
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]uint64{
		"0": 0, "010": 10, "64K": 65536, "64 kb": 65536, "1.5MiB": 3 << 19, "8g": 8 << 30, "0xFFb": 0xFFB, "1e3": 1000,
		"18446744073709551615": math.MaxUint64,
	} {
		got, err := ParseSize(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "K", "-1", "1.5", "1,024", "3Q", "inf", "0x", "1e30", "18446744073709551616"} {
		_, err := ParseSize(text)
		assert.Error(t, err, text)
	}
}
