package server

import (
	"fmt"
	"html"
	"net/http"
	"strings"
	"time"
)

const collection = `<?xml version="1.0" encoding="utf-8"?>
<D:multistatus xmlns:D="DAV:"><D:response><D:href>%s</D:href><D:propstat><D:prop>` +
	`<D:getlastmodified>%s</D:getlastmodified><D:resourcetype><D:collection/></D:resourcetype>` +
	`</D:prop><D:status>HTTP/1.1 200 OK</D:status></D:propstat></D:response></D:multistatus>
`

// propfind says that every folder exists, which is all the WebDAV that sccache
// needs. Without a date it would silently store nothing.
func (*handler) propfind(r request) error {
	if !strings.HasSuffix(r.URL.Path, "/") {
		return refuse(http.StatusNotImplemented, "PROPFIND is answered only for paths that end in a slash")
	}
	r.w.Header().Set("Content-Type", "application/xml; charset=utf-8")
	r.w.WriteHeader(http.StatusMultiStatus)
	fmt.Fprintf(r.w, collection, html.EscapeString(r.URL.EscapedPath()), time.Now().UTC().Format(http.TimeFormat))
	return nil
}
