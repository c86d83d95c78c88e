package wire

import (
	"fmt"
	"net/http"
	"testing"
)

func TestAPeersErrorGetsTheStatusOfItsKind(t *testing.T) {
	statuses := map[string]int{"": http.StatusInternalServerError}
	for _, kind := range kinds {
		statuses[kind.name] = kind.status
	}
	for kind, status := range statuses {
		reply := ErrorOf(fmt.Errorf("put: %w", &Error{Kind: kind, Message: "the peer's words"}))
		if want := (Error{status, kind, "put: the peer's words"}); *reply != want {
			t.Errorf("got %+v, want %+v", *reply, want)
		}
	}
}
