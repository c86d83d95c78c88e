package sync

import _ "unsafe" // for go:linkname

//go:linkname runtime_bubbleYield
func runtime_bubbleYield()
