package typed

import (
	"context"
	"reflect"
)

// An unrolling gathers elements on the heap for as long as there is room.
type unrolling[T any] struct {
	codec    Codec[T]
	room     room
	fits     bool
	elements []T
	slot     int64 // the size of a place in elements
	beyond   int64 // what the elements take outside their places
}

func (c *SeqCache[T]) unroll(ctx context.Context, id string, wanted bool) *unrolling[T] {
	u := &unrolling[T]{codec: c.codec, room: c.shelf.newRoom(id), slot: int64(reflect.TypeFor[T]().Size())}
	if wanted {
		u.fits = u.room.fit(ctx, 0, 0)
	}
	return u
}

func (u *unrolling[T]) size() int64 { return int64(cap(u.elements))*u.slot + u.beyond }

// add reports false, and leaves the element out, if there is no room for it. The
// room grows by half at a time, so that the account is seldom asked.
func (u *unrolling[T]) add(ctx context.Context, element T) bool {
	if !u.fits {
		return false
	}
	places := cap(u.elements)
	if len(u.elements) == places {
		places += places/4 + 4
	}
	beyond := u.beyond + max(u.codec.Size(element)-u.slot, 0)
	size := int64(places)*u.slot + beyond
	if fits := u.room.fit(ctx, size, size/2); !fits {
		return false
	}
	if places > cap(u.elements) {
		u.elements = append(make([]T, 0, places), u.elements...)
	}
	u.elements, u.beyond = append(u.elements, element), beyond
	return true
}

func (u *unrolling[T]) abandon() {
	u.fits, u.elements = false, nil
	u.room.release()
}
