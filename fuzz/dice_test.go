package fuzz

import (
	"math"
	"math/rand/v2"
	"time"
)

// dice make a world's choices: from a fuzzer's script while it lasts, so that a
// small change to the script is a small change to the world, and then from a
// seeded generator.
type dice struct {
	script []byte
	random *rand.Rand
}

func newDice(seed uint64, script []byte) *dice {
	return &dice{script, rand.New(rand.NewPCG(seed, 0))}
}

// below returns a number from 0 to n-1.
func (d *dice) below(n int) int {
	if len(d.script) == 0 {
		return d.random.IntN(n)
	}
	value := 0
	for span := 1; span < n && len(d.script) > 0; span <<= 8 {
		value, d.script = value<<8|int(d.script[0]), d.script[1:]
	}
	return value % n
}

func (d *dice) oneIn(n int) bool { return d.below(n) == n-1 }

func pick[T any](d *dice, choices ...T) T { return choices[d.below(len(choices))] }

// duration returns a time between least and most, with every order of magnitude
// as likely as another.
func (d *dice) duration(least, most time.Duration) time.Duration {
	const steps = 255
	return time.Duration(float64(least) * math.Pow(float64(most)/float64(least), float64(d.below(steps+1))/steps))
}

// rate returns the probability of a fault: often zero, and now and then most.
func (d *dice) rate(most float64) float64 { return most * pick(d, 0, 0, 0, 0.03, 0.1, 0.3, 1) }
