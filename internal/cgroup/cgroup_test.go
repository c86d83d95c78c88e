package cgroup

import (
	"testing"
	"testing/fstest"
)

func TestMemoryHigh(t *testing.T) {
	const (
		whole = "30 24 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
		part  = "30 24 0:26 /a /cg rw - cgroup2 cgroup2 rw\n"
	)
	type highs = map[string]string
	for name, c := range map[string]struct {
		groups, mounts string
		highs          highs
		want           uint64
	}{
		"its own":            {"0::/a/b\n", whole, highs{"cg/a/b": "100\n", "cg/a": "200\n"}, 100},
		"an ancestor's":      {"0::/a/b/c\n", whole, highs{"cg/a/b/c": "300\n", "cg/a/b": "max\n", "cg/a": "200\n"}, 200},
		"not a sibling's":    {"0::/a/b\n", whole, highs{"cg/a/c": "100\n", "cg/a/b/c": "100\n"}, unlimited},
		"in a namespace":     {"0::/\n", whole, highs{"cg": "100\n"}, 100},
		"outside it":         {"0::/../a\n", whole, highs{"cg": "100\n", "a": "100\n"}, unlimited},
		"a part mounted":     {"0::/a/b\n", part, highs{"cg/b": "200\n", "cg/a/b": "100\n"}, 200},
		"another part":       {"0::/ab\n", part, highs{"cg": "100\n"}, unlimited},
		"a space in a path":  {"0::/a\n", `30 24 0:26 / /c\040g rw - cgroup2 none rw`, highs{"c g/a": "100\n"}, 100},
		"beside version 1":   {"10::/x\n0::/a\n", whole, highs{"cg/a": "100\n", "cg/x": "50\n"}, 100},
		"version 1 alone":    {"4:memory:/a\n", "30 24 0:26 / /cg rw - cgroup cgroup rw,memory\n", highs{"cg/a": "100\n"}, unlimited},
		"no usable number":   {"0::/a/b\n", whole, highs{"cg/a/b": "0\n", "cg/a": "-1\n", "cg": ""}, unlimited},
		"no cgroups present": {"", "", nil, unlimited},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.groups)}, "proc/self/mountinfo": {Data: []byte(c.mounts)}}
		for dir, high := range c.highs {
			root[dir+"/memory.high"] = &fstest.MapFile{Data: []byte(high)}
		}
		if got := memoryHigh(root); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
