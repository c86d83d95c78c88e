package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/verdict"
)

// kinds gives each sentinel its status and its name in ErrorHeader. The name
// tells apart errors that share a status, and is there in replies to HEAD too.
var kinds = [...]struct {
	err    error
	status int
	name   string
}{
	{verdict.ErrLost, http.StatusInternalServerError, "lost"},
	{blockd.ErrDenied, http.StatusForbidden, Denied},
	{ErrNoHolder, http.StatusNotFound, "no-holder"},
	{blockd.ErrCorrupt, http.StatusNotFound, "corrupt"},
	{blockd.ErrChanged, http.StatusPreconditionFailed, "changed"},
	{blockd.ErrNotFound, http.StatusNotFound, "not-found"},
	{blockd.ErrExists, http.StatusPreconditionFailed, "exists"},
	{blockd.ErrInvalidID, http.StatusBadRequest, "invalid-id"},
	{blockd.ErrInvalidOption, http.StatusBadRequest, "invalid-option"},
	{blockd.ErrDiskFull, http.StatusInsufficientStorage, "disk-full"},
	{blockd.ErrNoMemory, http.StatusInsufficientStorage, "no-memory"},
	{blockd.ErrClosed, http.StatusServiceUnavailable, "closed"},
	{blockd.ErrUnavailable, http.StatusServiceUnavailable, "unavailable"},
	{ErrAgain, http.StatusServiceUnavailable, "again"},
	{errors.ErrUnsupported, http.StatusNotImplemented, "unsupported"},
}

// Denied is the kind of blockd.ErrDenied.
const Denied = "denied"

// ErrNoHolder is a miss that may not last: every node that has the block is out of
// the cluster.
var ErrNoHolder = fmt.Errorf("%w for now (%w)", blockd.ErrNotFound, blockd.ErrUnavailable)

// ErrAgain means that the server did nothing, and that the same request may
// succeed later.
var ErrAgain = errors.New("try again")

// An Error is a reply that refuses a request.
type Error struct {
	Status int `json:"-"`
	// Kind is the value of ErrorHeader. It is empty unless a sentinel applies.
	Kind    string `json:"-"`
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the sentinel that e stands for, if any.
func (e *Error) Unwrap() error {
	for _, kind := range kinds {
		if kind.name == e.Kind {
			return kind.err
		}
	}
	return nil
}

// ErrorOf returns the reply that reports err.
func ErrorOf(err error) *Error {
	// One that a peer sent over the native protocol has its kind, and no status.
	if e, ok := errors.AsType[*Error](err); ok && e.Status != 0 {
		return e
	}
	for _, kind := range kinds {
		if errors.Is(err, kind.err) {
			return &Error{kind.status, kind.name, err.Error()}
		}
	}
	return &Error{Status: http.StatusInternalServerError, Message: err.Error()}
}

// maxErrorBody is well above any message of ours, which quotes at most an id.
const maxErrorBody = 64 << 10

// ReadError decodes a refusal over HTTP. One without our body, as from a proxy, is
// described by its status.
func ReadError(reply *http.Response) *Error {
	e := &Error{Status: reply.StatusCode, Kind: reply.Header.Get(ErrorHeader)}
	body, _ := io.ReadAll(io.LimitReader(reply.Body, maxErrorBody))
	err := json.Unmarshal(body, e)
	if err != nil || e.Message == "" {
		e.Message = "the server answered " + reply.Status
	}
	return e
}

// Kinds returns the values that ErrorHeader can have.
func Kinds() (names []string) {
	for _, kind := range kinds {
		names = append(names, kind.name)
	}
	return names
}
