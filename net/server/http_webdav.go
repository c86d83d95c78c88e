package server

import (
	"fmt"
	"html"
	"net/http"
	"strings"
	"time"

	"github.com/blockd/blockd/net/internal/wire"
)

const (
	multistatus = `<?xml version="1.0" encoding="utf-8"?>
<D:multistatus xmlns:D="DAV:"><D:response><D:href>%s</D:href><D:propstat><D:prop>%s` +
		`</D:prop><D:status>HTTP/1.1 200 OK</D:status></D:propstat></D:response></D:multistatus>
`
	folderProperties = `<D:getlastmodified>%s</D:getlastmodified><D:resourcetype><D:collection/></D:resourcetype>`
	blockProperties  = `<D:getcontentlength>%d</D:getcontentlength><D:getetag>%s</D:getetag><D:resourcetype/>`
)

// propfind describes a block. Of a path that ends in a slash it says that it is a folder, which
// is all the WebDAV that sccache needs. Without a date sccache would silently store nothing.
func (h *handler) propfind(r request) error {
	properties := fmt.Sprintf(folderProperties, time.Now().UTC().Format(http.TimeFormat))
	if !strings.HasSuffix(r.URL.Path, "/") {
		if _, err := h.permit(&r.caller, reading, "propfind", r.id); err != nil {
			return err
		}
		info, err := h.store.Stat(r.Context(), r.id)
		if err != nil {
			return err
		}
		properties = fmt.Sprintf(blockProperties, info.Size, wire.ETag(info.Version))
	}
	r.w.Header().Set("Content-Type", "application/xml; charset=utf-8")
	r.w.WriteHeader(http.StatusMultiStatus)
	fmt.Fprintf(r.w, multistatus, html.EscapeString(r.URL.EscapedPath()), properties)
	return nil
}
