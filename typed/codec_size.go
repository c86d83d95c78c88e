package typed

import (
	"math/bits"
	"reflect"
	"time"
)

const (
	word         = bits.UintSize / 8
	stringHeader = 2 * word
	sliceHeader  = 3 * word
	mapHeader    = 6 * word
)

// SizeOf estimates the bytes that value and all it points to take in memory, by
// visiting all of it. What several pointers, maps or equal slices share is counted
// once; strings are counted each time. It leaves out the allocator's rounding, time
// zones, and whatever lies behind channels, functions and unsafe pointers.
func SizeOf[T any](value T) int64 {
	var s sizer
	v := reflect.ValueOf(&value).Elem()
	s.bytes = int64(v.Type().Size())
	s.visit(v)
	for len(s.todo) > 0 {
		v, s.todo = s.todo[len(s.todo)-1], s.todo[:len(s.todo)-1]
		s.follow(v)
	}
	return s.bytes
}

// A sizer keeps a list instead of recursing, since a linked list can be longer than
// a stack.
type sizer struct {
	bytes int64
	todo  []reflect.Value
	seen  map[reference]struct{}
}

type reference struct {
	to     uintptr
	length int
	of     reflect.Type
}

// visit adds what v points to. Its own bytes have been counted.
func (s *sizer) visit(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		s.bytes += int64(v.Len())
	case reflect.Struct:
		for i := range v.NumField() {
			s.visit(v.Field(i))
		}
	case reflect.Array:
		s.visitElements(v)
	case reflect.Interface:
		if !v.IsNil() {
			s.todo = append(s.todo, v)
		}
	case reflect.Pointer, reflect.Map, reflect.Slice:
		if v.IsNil() || v.Type() == reflect.TypeFor[*time.Location]() {
			return
		}
		if first := s.markSeen(v); first {
			s.todo = append(s.todo, v)
		}
	}
}

// markSeen reports whether this is the first reference to what v points to.
func (s *sizer) markSeen(v reflect.Value) (first bool) {
	ref := reference{to: v.Pointer(), of: v.Type()}
	if v.Kind() == reflect.Slice {
		ref.length = v.Len()
	}
	if s.seen == nil {
		s.seen = map[reference]struct{}{}
	}
	before := len(s.seen)
	s.seen[ref] = struct{}{}
	return len(s.seen) > before
}

func (s *sizer) follow(v reflect.Value) {
	switch t := v.Type(); v.Kind() {
	case reflect.Slice:
		s.bytes += int64(v.Cap()) * int64(t.Elem().Size())
		s.visitElements(v)
	case reflect.Map:
		// Slots come in powers of two, each has a control byte, and 7 in 8 are used.
		slots := int64(8)
		if v.Len() > 8 {
			slots = 1 << bits.Len(uint(v.Len()*8/7))
		}
		s.bytes += mapHeader + slots*(1+int64(t.Key().Size()+t.Elem().Size()+word-1)&^(word-1))
		if !isFlat(t.Key()) || !isFlat(t.Elem()) {
			for key, element := range v.Seq2() {
				s.visit(key)
				s.visit(element)
			}
		}
	default:
		s.bytes += int64(v.Elem().Type().Size())
		s.visit(v.Elem())
	}
}

func (s *sizer) visitElements(v reflect.Value) {
	if !isFlat(v.Type().Elem()) {
		for i := range v.Len() {
			s.visit(v.Index(i))
		}
	}
}

// isFlat reports whether a type is plainly without pointers.
func isFlat(t reflect.Type) bool {
	return t.Kind() <= reflect.Complex128 || t.Kind() == reflect.Array && isFlat(t.Elem())
}
