package lab

import (
	"encoding/json"
	"fmt"
)

// Traffic is what one direction of a link has carried.
type Traffic struct {
	Packets uint64 `json:"packets"`
	Bytes   uint64 `json:"bytes"` // of Ethernet frames
	// Overflows are packets that were dropped because the queue was full.
	Overflows uint64 `json:"overflows"`
}

// Stats counts what the routers have done since the lab was built.
type Stats struct {
	// Rightward and Leftward hold the traffic that entered each path. Rightward
	// is away from host 0.
	Rightward, Leftward []Traffic
	// ToHost holds the traffic delivered to each host, over all its rails.
	ToHost []Traffic

	// Packets that met each of the Faults. Blocked covers black holes, blocked
	// ports and MaxPacket.
	Lost, Duplicated, Reordered, Corrupted, Blocked uint64
	// Packets that a queue marked, and that a queue or Faults.Trim trimmed.
	Marked, Trimmed uint64
}

// faultCounters maps the names of the nftables counters to their fields.
func (s *Stats) faultCounters() map[string]*uint64 {
	return map[string]*uint64{
		"lost": &s.Lost, "duplicated": &s.Duplicated, "reordered": &s.Reordered,
		"corrupted": &s.Corrupted, "blocked": &s.Blocked,
	}
}

// Stats reads the routers' counters.
func (l *Lab) Stats() (Stats, error) {
	if len(l.Routers) == 0 {
		return Stats{}, errNoRouters
	}
	s := Stats{ToHost: make([]Traffic, len(l.Hosts))}
	for side, paths := range []*[]Traffic{&s.Rightward, &s.Leftward} {
		sent, err := l.Routers[side].traffic()
		if err != nil {
			return Stats{}, err
		}
		for path := range l.cfg.Paths {
			*paths = append(*paths, sent[pathName(path)])
		}
		for _, d := range l.downlinks(side) {
			total, rail := &s.ToHost[d.host], sent[d.dev]
			total.Packets += rail.Packets
			total.Bytes += rail.Bytes
			total.Overflows += rail.Overflows
		}
		if err := s.addFaults(l.Routers[side]); err != nil {
			return Stats{}, err
		}
	}
	if l.memory != nil {
		words := make([]uint64, l.memoryWords())
		if err := l.memory.Lookup(uint32(0), words); err != nil {
			return Stats{}, err
		}
		s.Marked, s.Trimmed = words[wordMarked], words[wordTrimmed]
	}
	return s, nil
}

// traffic returns what each interface has sent.
func (n Namespace) traffic() (map[string]Traffic, error) {
	var links []struct {
		Name  string `json:"ifname"`
		Stats struct {
			Sent Traffic `json:"tx"`
		} `json:"stats64"`
	}
	if err := n.query(&links, "ip", "-json", "-stats", "link"); err != nil {
		return nil, err
	}
	var queues []struct {
		Dev   string `json:"dev"`
		Kind  string `json:"kind"`
		Root  bool   `json:"root"`
		Drops uint64 `json:"drops"`
	}
	if err := n.query(&queues, "tc", "-json", "-stats", "qdisc"); err != nil {
		return nil, err
	}
	drops := map[string]uint64{}
	for _, q := range queues {
		if q.Root || q.Kind == "clsact" { // which counts the switch's drops
			drops[q.Dev] += q.Drops
		}
	}
	sent := map[string]Traffic{}
	for _, link := range links {
		link.Stats.Sent.Overflows = drops[link.Name]
		sent[link.Name] = link.Stats.Sent
	}
	return sent, nil
}

func (s *Stats) addFaults(router Namespace) error {
	var list struct {
		Objects []struct {
			Counter struct {
				Name    string `json:"name"`
				Packets uint64 `json:"packets"`
			} `json:"counter"`
		} `json:"nftables"`
	}
	if err := router.query(&list, "nft", "--json", "list", "counters"); err != nil {
		return err
	}
	fields := s.faultCounters()
	for _, object := range list.Objects {
		if field := fields[object.Counter.Name]; field != nil {
			*field += object.Counter.Packets
		}
	}
	return nil
}

func (n Namespace) query(result any, tool string, args ...string) error {
	out, err := n.output("", tool, args...)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(out, result); err != nil {
		return fmt.Errorf("reading the output of %s: %w", tool, err)
	}
	return nil
}
