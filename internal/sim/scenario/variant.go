package scenario

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// VariantWords lists what a variant may be made of.
func VariantWords() string {
	return strings.Join(slices.Concat(Protocols, Algorithms, Selectors, []string{"trim", "drop"}), ", ")
}

// Vary returns each variant of each scenario. A variant is words joined by +,
// such as "rccc+oblivious".
func Vary(scenarios []Scenario, variants []string) ([]Scenario, error) {
	if len(variants) == 0 {
		return nil, errors.New("no variants")
	}
	var varied []Scenario
	for _, original := range scenarios {
		for _, variant := range variants {
			s := original
			if err := s.vary(strings.Fields(strings.ReplaceAll(strings.ToLower(variant), "+", " "))); err != nil {
				return nil, fmt.Errorf("variant %q: %w", variant, err)
			}
			if s.Name = variant; len(scenarios) > 1 {
				s.Name = original.Name + " " + variant
			}
			varied = append(varied, s)
		}
	}
	return varied, nil
}

func (s *Scenario) vary(words []string) error {
	s.Transport.Protocol = UET
	for _, word := range words {
		switch {
		case word == RoCEv2 && len(words) > 1:
			return errors.New("roce takes none of UET's choices")
		case slices.Contains(Protocols, word):
			s.Transport.Protocol = word
		case slices.Contains(Algorithms, word):
			s.Transport.CC = word
		case slices.Contains(Selectors, word):
			s.Transport.Paths = word
		case word == "trim" || word == "drop":
			s.Switch.Trimming = word == "trim"
		default:
			return fmt.Errorf("%q is not one of %s", word, VariantWords())
		}
	}
	return nil
}
