package cluster

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/blockd/blockd/internal/diagnosis"
)

// problems says in words what the node last knew to be wrong with the cluster.
func (n *Node) problems() (problems []diagnosis.Problem) {
	s := n.KnownStatus()
	add := func(severity diagnosis.Severity, remedy, format string, args ...any) {
		problems = append(problems, diagnosis.Problem{Severity: severity, What: fmt.Sprintf(format, args...), Remedy: remedy})
	}
	cause := "The node says: " + strings.TrimSuffix(s.Etcd.Problem, ".") + "."
	switch {
	case s.Etcd.State == etcdDown: // All else is out of date.
		add(diagnosis.Critical, "Start etcd, or mend the network to it. Only stale reads work meanwhile. "+cause, "etcd cannot be reached, so requests fail.")
		return problems
	case s.Etcd.State == etcdRecovering:
		add(diagnosis.Critical, cause, "The cluster is rebuilding its catalogue, and serves nothing until that is done.")
		return problems
	case s.Etcd.State == etcdFull:
		add(diagnosis.Critical, cause, "etcd is full, so puts are refused.")
	case s.Etcd.Problem != "":
		add(diagnosis.Warning, "Delete blocks, or raise etcd's --quota-backend-bytes. "+cause, "etcd is nearly full.")
	}

	if s.Health.Unreachable > 0 {
		add(diagnosis.Critical, "Start the nodes that are down.", "No node that is up has a replica of %s.", diagnosis.Count(s.Health.Unreachable, "block"))
	}
	var down []string
	for _, m := range s.Nodes {
		switch {
		case m.Away:
			add(diagnosis.Notice, "If it is not back within --restart-grace, its replicas are made anew on other nodes.", "The node %s has been stopped, and is expected back.", m.Name)
		case !m.Live:
			down = append(down, m.Name)
		}
	}
	if down != nil {
		add(diagnosis.Warning, "Start each again, or give it up with blockd drain NODE --force.",
			"The %s %s %s down.", english.PluralWord(len(down), "node", ""), english.WordSeries(down, "and"), english.PluralWord(len(down), "is", "are"))
	}
	if short := s.Health.Short - s.Health.Unreachable; short > 0 {
		add(diagnosis.Warning, "Repair copies them, if enough nodes are up and have room.", "There are too few replicas of %s.", diagnosis.Count(short, "block"))
	}
	return problems
}
