package arena

import (
	"fmt"
	"testing"

	"github.com/blockd/blockd/internal/kernelpage"
)

// withEachKernelPage runs a test as on hosts with pages of each size in use.
func withEachKernelPage(t *testing.T, test func(*testing.T)) {
	actual := kernelpage.Size
	defer func() { kernelpage.Size = actual }()
	for ; kernelpage.Size <= 64*kib; kernelpage.Size *= 4 {
		t.Run(fmt.Sprint("page=", kernelpage.Size), test)
	}
}

func TestKernelPagesAreCountedWhole(t *testing.T) {
	withEachKernelPage(t, func(t *testing.T) {
		const limit = 6 * mib
		a := open(t, Options{Limit: limit})
		churn(t, a, limit, 5000, func(step int) {
			if step%20 != 0 {
				return
			}
			inUse, resident := -int64(len(a.spares))*pageSize, int64(0) // Only their regions take spares for used.
			for _, r := range a.regions {
				for page := 0; page < len(r.mem)/pageSize; page += a.grain {
					if !r.free.hasAll(page, page+a.grain) {
						inUse += int64(kernelpage.Size)
					}
					if r.chunks[page/chunkPages].resident.has(page % chunkPages) {
						resident += int64(kernelpage.Size)
					}
				}
			}
			if s := a.Stats(); s.InUse != inUse || s.Resident != resident {
				t.Fatalf("step %d: %+v, want %d in use and %d resident", step, s, inUse, resident)
			}
		})
	})
}

func TestSpansAreAligned(t *testing.T) {
	withEachKernelPage(t, func(t *testing.T) {
		rng, a := seeded(t), open(t, Options{})
		wantAligned := func(n, to int) {
			s := alloc(t, a, n)
			// Under the race detector, a region is aligned only to the real page.
			if off := s.addr - a.regionOf(s).base; off%uintptr(to) != 0 || s.addr%uintptr(min(to, pageSize)) != 0 {
				t.Fatalf("Alloc(%d) is at %#x, which is no multiple of %d", n, s.addr, to)
			}
			if rng.IntN(3) > 0 {
				a.Free(s)
			}
		}
		for n := 512; n < 80*kib; n += 1 + rng.IntN(n/128) {
			wantAligned(randomSize(rng, 9), 8)
			wantAligned(n, 64)
			power := min(8<<rng.IntN(14), kernelpage.Size)
			wantAligned(power, power)
		}
	})
}
