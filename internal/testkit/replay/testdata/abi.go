package abi

import "unsafe"

// HashWithoutAddress gives one hash to all keys that may be addresses. So a map of them
// has an order that follows from its history, and can hold no more than 896.
func (t *MapType) HashWithoutAddress(key unsafe.Pointer, seed uintptr) uintptr {
	switch t.Key.Kind() {
	case Pointer, UnsafePointer, Chan, Interface:
		return 0
	}
	return t.Hasher(key, seed)
}
