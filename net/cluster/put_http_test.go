package cluster_test

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestAnotherNodesFullDiskIsToldOverHTTP(t *testing.T) {
	r := newRig(t, 1, replicas(2))
	r.store.Disk = 8 << 20
	must(t, r.add().join())
	r.awaitMembers(2)
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for _, id := range strings.Fields("a b c d e f g h i j k l") {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, r.nodes[0].URL()+"/v1/blocks/"+id, bytes.NewReader(content(id, 1<<20)))
		must(t, err)
		reply, err := client.Do(request)
		must(t, err)
		text, err := io.ReadAll(reply.Body)
		must(t, err)
		must(t, reply.Body.Close())
		if reply.StatusCode == http.StatusCreated {
			continue
		}
		if reply.StatusCode != http.StatusInsufficientStorage || !bytes.Contains(text, []byte("node n1")) {
			t.Errorf("%s: %s", reply.Status, text)
		}
		return
	}
	t.Error("the disk never filled")
}

func TestAPutThatDoesWithFewerReplicasGetsTheRestLater(t *testing.T) {
	r := newRig(t, 1)
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	put := func(target string, status int) {
		t.Helper()
		id, _, _ := strings.Cut(target, "?")
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, r.nodes[0].URL()+"/v1/blocks/"+target, bytes.NewReader(content(id, 1000)))
		must(t, err)
		reply, err := client.Do(request)
		must(t, err)
		if must(t, reply.Body.Close()); reply.StatusCode != status {
			t.Fatalf("%s: %s", target, reply.Status)
		}
	}
	put("a?replicas=2", http.StatusServiceUnavailable)
	put("a?replicas=3&min-replicas=2", http.StatusServiceUnavailable)
	put("a?replicas=2&min-replicas=0", http.StatusBadRequest)
	put("a?replicas=2&min-replicas=1", http.StatusCreated)

	must(t, r.add().join())
	r.awaitMembers(2)
	put("b?replicas=2&min-replicas=1", http.StatusCreated)
	put("c?replicas=1&min-replicas=2", http.StatusCreated)
	if b, c := r.nodes[0].holders("b"), r.nodes[0].holders("c"); len(b) != 2 || len(c) != 1 {
		t.Errorf("b is on %q, and c on %q", b, c)
	}
	r.await("a has its second replica", func() bool { return len(r.nodes[0].holders("a")) == 2 })
	r.nodes[0].kill()
	must(t, r.nodes[1].read("a", 1000))
}
