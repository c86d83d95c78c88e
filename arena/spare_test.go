package arena

import "testing"

func TestFreedPagesServeALargerSizeBeforeColdOnes(t *testing.T) {
	const pages = 64
	a := open(t, Options{})
	spans := []Span{{}}
	for range pages {
		spans = append(spans, alloc(t, a, pageSize))
	}
	a.FreeAll(spans)
	before := a.Stats()
	if before.Allocated != 0 || before.InUse != 0 {
		t.Fatalf("%+v after all was freed", before)
	}
	defer a.Free(alloc(t, a, pages*pageSize))
	if after := a.Stats(); after.Resident != before.Resident {
		t.Errorf("%+v became %+v", before, after)
	}
}
