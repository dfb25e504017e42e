//go:build soak

package fuzz

import "testing"

func TestSoakSeeds(t *testing.T) { runSeeds(t, *firstSeed, 100_000, func(*world) {}) }

func TestSoakMillionFetchAndAdds(t *testing.T) { fetchAndAdd(t, 1_000_000) }

func TestSoakMillionJunkPackets(t *testing.T) { flood(t, 1_000_000, 0) }
