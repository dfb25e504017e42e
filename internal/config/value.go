package config

import (
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// A value ties one field of a Config to its text.
type value struct {
	choices string
	isBool  bool
	parse   func(c *Config, text string) (ok bool)
	format  func(c *Config) string
}

// fold makes names compare alike in any letter case, with hyphens or underscores.
func fold(name string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name)), "-", "_")
}

func (n names) find(text string) int {
	return slices.IndexFunc(n, func(aliases []string) bool {
		return slices.ContainsFunc(aliases, func(name string) bool { return fold(name) == fold(text) })
	})
}

func oneOf(words []string) string {
	last := len(words) - 1
	if last == 0 {
		return words[0]
	}
	return strings.Join(words[:last], ", ") + " or " + words[last]
}

func enum[T ~uint8](n names, field func(*Config) *T) value {
	var words []string
	for _, aliases := range n {
		words = append(words, aliases[0])
	}
	return value{
		choices: oneOf(words),
		parse: func(c *Config, text string) bool {
			i := n.find(text)
			*field(c) = T(i)
			return i >= 0
		},
		format: func(c *Config) string { return n.of(uint8(*field(c))) },
	}
}

// boolean reads "true" as the field being whenTrue, so a setting can be named
// for a feature whose field is named for its absence.
func boolean(whenTrue bool, field func(*Config) *bool) value {
	return value{
		choices: "true or false",
		isBool:  true,
		parse: func(c *Config, text string) bool {
			i := names{no, yes}.find(text)
			*field(c) = (i == 1) == whenTrue
			return i >= 0
		},
		format: func(c *Config) string { return strconv.FormatBool(*field(c) == whenTrue) },
	}
}

func text(choices string, field func(*Config) *string) value {
	return value{
		choices: choices,
		parse:   func(c *Config, text string) bool { *field(c) = text; return true },
		format:  func(c *Config) string { return *field(c) },
	}
}

func address(field func(*Config) *netip.Addr) value {
	return value{
		choices: "an IPv4 or IPv6 address",
		parse: func(c *Config, text string) bool {
			a, err := netip.ParseAddr(strings.Trim(text, "[]"))
			*field(c) = a.Unmap()
			return err == nil || text == ""
		},
		format: func(c *Config) string {
			if !field(c).IsValid() {
				return ""
			}
			return field(c).String()
		},
	}
}

type integer interface {
	~int | ~uint8 | ~uint16 | ~uint32
}

func number[T integer](least, most T, field func(*Config) *T) value {
	return multiple(1, least, most, field)
}

func multiple[T integer](step, least, most T, field func(*Config) *T) value {
	choices := fmt.Sprintf("%d to %d", least, most)
	if uint64(most) == math.MaxInt {
		choices = fmt.Sprintf("%d or more", least)
	}
	if step > 1 {
		choices = fmt.Sprintf("a multiple of %d from %s", step, choices)
	}
	return value{
		choices: choices,
		parse: func(c *Config, text string) bool {
			n, err := ParseSize(text)
			*field(c) = T(n)
			return err == nil && uint64(least) <= n && n <= uint64(most) && n%uint64(step) == 0
		},
		format: func(c *Config) string { return fmt.Sprint(*field(c)) },
	}
}

func codepoint(field func(*Config) *Codepoint) value {
	return value{
		choices: "0 to 63",
		parse: func(c *Config, text string) bool {
			n, err := ParseSize(text)
			if *field(c) = Codepoint(n); n == 0 {
				*field(c) = BestEffort
			}
			return err == nil && n < uint64(BestEffort)
		},
		format: func(c *Config) string {
			if *field(c) == BestEffort {
				return "0"
			}
			return strconv.Itoa(int(*field(c)))
		},
	}
}

// duration takes a bare number to be in unit, which the setting's key names.
func duration(unit string, least time.Duration, field func(*Config) *time.Duration) value {
	choices := "a number of " + unit + ", or a time such as 1.5ms"
	if least > 0 {
		choices += fmt.Sprintf("; at least %v", least)
	}
	return value{
		choices: choices,
		parse: func(c *Config, text string) bool {
			if n, err := strconv.ParseFloat(text, 64); err == nil {
				text = strconv.FormatFloat(n, 'f', -1, 64) + unit
			}
			d, err := time.ParseDuration(strings.ReplaceAll(strings.ToLower(text), " ", ""))
			*field(c) = d
			return err == nil && d >= least
		},
		format: func(c *Config) string { return strings.Replace(field(c).String(), "µ", "u", 1) },
	}
}

// jitter stores a typed 0 as a negative time, since a zero field is the default.
func jitter() value {
	v := duration("us", 0, func(c *Config) *time.Duration { return &c.Jitter })
	parse, format := v.parse, v.format
	v.parse = func(c *Config, text string) bool {
		ok := parse(c, text)
		if c.Jitter == 0 {
			c.Jitter = -1
		}
		return ok
	}
	v.format = func(c *Config) string { return format(&Config{Jitter: max(c.Jitter, 0)}) }
	return v
}

// deferThreshold stores a typed 0 as 1, since a zero field is the default.
func deferThreshold() value {
	v := number(0, math.MaxInt, func(c *Config) *int { return &c.DeferThreshold })
	parse := v.parse
	v.parse = func(c *Config, text string) bool {
		ok := parse(c, text)
		c.DeferThreshold = max(c.DeferThreshold, 1)
		return ok
	}
	return v
}

func entropyMask() value {
	v := number(1, math.MaxUint16, func(c *Config) *uint16 { return &c.EntropyMask })
	v.choices = "0x1 to 0xFFFF"
	v.format = func(c *Config) string { return fmt.Sprintf("0x%X", c.EntropyMask) }
	return v
}

func linkRate() value {
	const giga, most = 1e9, 1e6
	return value{
		choices: "a number of Gb/s",
		parse: func(c *Config, text string) bool {
			gbps, err := strconv.ParseFloat(text, 64)
			c.LinkRate = uint64(math.Round(gbps * giga))
			return err == nil && 0 <= gbps && gbps <= most
		},
		format: func(c *Config) string { return strconv.FormatFloat(float64(c.LinkRate)/giga, 'f', -1, 64) },
	}
}

// ParseSize reads a whole number in decimal, or in hexadecimal after 0x. A
// decimal one may end in K, M, G or T, in either case and with B or iB after it,
// which all multiply by powers of 1024.
func ParseSize(text string) (uint64, error) {
	bad := fmt.Errorf("%q is not a whole number such as 4096, 64K or 1.5M", text)
	text = strings.ToLower(strings.TrimSpace(text))
	if digits, ok := strings.CutPrefix(text, "0x"); ok {
		n, err := strconv.ParseUint(digits, 16, 64)
		if err != nil {
			return 0, bad
		}
		return n, nil
	}
	digits := strings.TrimRightFunc(text, unicode.IsLetter)
	power := names{{"", "b"}, {"k", "kb", "kib"}, {"m", "mb", "mib"}, {"g", "gb", "gib"}, {"t", "tb", "tib"}}.find(text[len(digits):])
	n, _, err := big.ParseFloat(strings.TrimSpace(digits), 10, 128, big.ToZero)
	if err != nil || power < 0 {
		return 0, bad
	}
	size, accuracy := n.SetMantExp(n, 10*power).Uint64()
	if accuracy != big.Exact || !n.IsInt() {
		return 0, bad
	}
	return size, nil
}
