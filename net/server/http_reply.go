package server

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/blockd/blockd/net/internal/wire"
)

// Header values that all replies share. net/http only reads them.
var (
	noSniff     = []string{"nosniff"}
	octetStream = []string{"application/octet-stream"}
	jsonType    = []string{"application/json"}
	closing     = []string{"close"}
	zeroLength  = []string{"0"}
	byteRanges  = []string{"bytes"}
)

func refuse(status int, format string, args ...any) error {
	return &wire.Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

// statusFor returns the status of a refusal. Gradle's protocol has 413 for an entry that
// there is no room for, and takes 507 for a broken cache.
func statusFor(r *http.Request, refusal *wire.Error) int {
	if refusal.Status == http.StatusInsufficientStorage && r.Method == http.MethodPut && strings.HasPrefix(r.UserAgent(), "Gradle/") {
		return http.StatusRequestEntityTooLarge
	}
	return refusal.Status
}

// cutOff ends a reply that has begun, so that nobody takes it for complete.
func cutOff() { panic(http.ErrAbortHandler) }

func writeJSON[T *wire.Error | wire.Deleted | json.RawMessage](w http.ResponseWriter, status int, value T) {
	body, err := json.Marshal(value)
	if err != nil {
		cutOff()
	}
	body = append(body, '\n')
	w.Header()["Content-Type"] = jsonType
	w.Header()["Content-Length"] = []string{strconv.Itoa(len(body))}
	w.WriteHeader(status)
	if _, err := w.Write(body); err != nil {
		cutOff()
	}
}

// done replies 204 unless there is an error to pass on.
func (r request) done(err error) error {
	if err == nil {
		r.w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// reply sends body unless there is an error to pass on.
func (r request) reply(body json.RawMessage, err error) error {
	if err == nil {
		writeJSON(r.w, http.StatusOK, body)
	}
	return err
}
