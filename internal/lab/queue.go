package lab

// A port is a rate-limited interface of a router.
type port struct {
	dev     string
	rate    Rate
	lastHop bool
}

func (l *Lab) ports(side int) []port {
	var ports []port
	if l.cfg.PathRate != 0 {
		for path := range l.cfg.Paths {
			ports = append(ports, port{dev: pathName(path), rate: l.cfg.PathRate})
		}
	}
	if l.cfg.HostRate != 0 {
		for _, d := range l.downlinks(side) {
			ports = append(ports, port{dev: d.dev, rate: l.cfg.HostRate, lastHop: true})
		}
	}
	return ports
}

// burst is how many bytes an idle port sends at once. It lets the shaper make
// up for a late timer.
const burst = 64 << 10

func (l *Lab) configureQueues(side int) error {
	// Every packet costs the slow detour 50 µs, whatever its size.
	s := script{"qdisc add dev " + slowDetour + " root tbf rate 2gbit mpu 12500 burst 13000 limit 16mb"}
	for _, p := range l.ports(side) {
		s.addf("qdisc add dev %s root tbf rate %dbit burst %d limit %d", p.dev, p.rate, burst, l.cfg.Buffer)
	}
	return l.Routers[side].batch("tc", s)
}
