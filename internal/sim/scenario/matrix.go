package scenario

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
)

// A matrixReader reads htsim's connection-matrix format.
type matrixReader struct {
	*Traffic
	hosts       int
	connections int64 // as announced; -1 if not
	line        int
	triggers    map[int64]TriggerID
	undefined   map[TriggerID]int // the line that first used each
}

var spacedArrow = regexp.MustCompile(`\s*->\s*`)

func (t *Traffic) readMatrix(text string, hosts int) error {
	r := matrixReader{Traffic: t, hosts: hosts, connections: -1, triggers: map[int64]TriggerID{}, undefined: map[TriggerID]int{}}
	for line := range strings.Lines(text) {
		r.line++
		line, _, _ = strings.Cut(strings.ToLower(line), "#")
		if words := strings.Fields(spacedArrow.ReplaceAllString(line, "->")); len(words) > 0 {
			if err := r.readLine(words); err != nil {
				return fmt.Errorf("line %d: %w", r.line, err)
			}
		}
	}
	if len(r.undefined) > 0 {
		return fmt.Errorf("line %d: its trigger is never defined", slices.Min(slices.Collect(maps.Values(r.undefined))))
	}
	if r.connections >= 0 && r.connections != int64(len(t.Flows)) {
		return fmt.Errorf("the header announces %d connections, but %d follow", r.connections, len(t.Flows))
	}
	return nil
}

func (r *matrixReader) readLine(words []string) (err error) {
	if src, dst, ok := strings.Cut(words[0], "->"); ok {
		return r.readConnection(src, dst, words[1:])
	}
	value := strings.Join(words[1:], " ")
	switch words[0] {
	case "nodes":
		var nodes int64
		if nodes, err = parseWhole("Nodes", value, MaxHosts); nodes > int64(r.hosts) && err == nil {
			err = fmt.Errorf("the matrix has %d nodes, and the topology only %d hosts", nodes, r.hosts)
		}
	case "connections":
		r.connections, err = parseWhole("Connections", value, MaxFlows)
	case "triggers", "failures":
		_, err = parseWhole(words[0], value, math.MaxInt32)
	case "trigger":
		err = r.readTrigger(words[1:])
	case "failure":
		err = errors.New("failed links go in the scenario's faults")
	default:
		err = fmt.Errorf("%.40q starts neither a header, a connection nor a trigger", words[0])
	}
	return err
}

// pairs reads words as keys and values.
func pairs(words []string, keys ...string) (map[string]string, error) {
	values := map[string]string{}
	for pair := range slices.Chunk(words, 2) {
		if !slices.Contains(keys, pair[0]) {
			return nil, fmt.Errorf("%.40q is not one of %s", pair[0], strings.Join(keys, ", "))
		}
		if len(pair) < 2 {
			return nil, fmt.Errorf("%s lacks its value", pair[0])
		}
		values[pair[0]] = pair[1]
	}
	return values, nil
}

func (r *matrixReader) readConnection(src, dst string, words []string) error {
	values, err := pairs(words, "size", "start", "id", "msg", "trigger", "send_done_trigger", "recv_done_trigger")
	if err != nil {
		return err
	}
	flow, err := parseFlow(src, dst, values["size"], r.hosts)
	if err != nil {
		return err
	}
	if (values["start"] == "") == (values["trigger"] == "") {
		return errors.New("give either start or trigger")
	}
	if start := values["start"]; start != "" {
		// Microseconds, as htsim's UET program reads them; its others take picoseconds.
		us, err := parseNumber("start", start, maxMicros)
		if err != nil {
			return err
		}
		flow.Start = Micros(us)
	}
	var errs [3]error
	flow.After, errs[0] = r.trigger(values["trigger"])
	flow.OnSent, errs[1] = r.trigger(values["send_done_trigger"])
	flow.OnReceived, errs[2] = r.trigger(values["recv_done_trigger"])
	return errors.Join(append(errs[:], r.add(flow))...)
}

// trigger returns the trigger with the given number, or none for no number.
func (r *matrixReader) trigger(text string) (TriggerID, error) {
	if text == "" {
		return 0, nil
	}
	number, err := parseWhole("trigger", text, math.MaxUint32)
	if err == nil && r.triggers[number] == 0 {
		r.triggers[number] = r.addTrigger(Trigger{})
		r.undefined[r.triggers[number]] = r.line
	}
	return r.triggers[number], err
}

func (r *matrixReader) readTrigger(words []string) error {
	kind := slices.IndexFunc(words, func(w string) bool { return w == "oneshot" || w == "multishot" || w == "barrier" })
	if kind < 0 {
		return errors.New("a trigger is oneshot, multishot or barrier")
	}
	values, err := pairs(slices.Concat(words[:kind], words[kind+1:]), "id", "count")
	if err != nil {
		return err
	}
	id, err := r.trigger(values["id"])
	if id == 0 {
		return errors.Join(err, errors.New("the trigger needs an id"))
	}
	delete(r.undefined, id)
	var count int64
	switch words[kind] {
	case "oneshot":
		count = 1
	case "barrier":
		if count, err = parseWhole("count", values["count"], MaxFlows); err == nil && count == 0 {
			err = errors.New("count: a barrier needs at least 1")
		}
	}
	r.Triggers[id-1].Count = int(count)
	return err
}
