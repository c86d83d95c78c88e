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
