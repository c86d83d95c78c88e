package mmapdisk

import (
	"context"
	"slices"
)

// heatFile keeps, from a clean close to the next Open, how often records were read.
const heatFile = "HEAT"

// A heatMap has, for each segment with a record that was read, two bits for each ordinal.
type heatMap map[string][]byte

// maxHeat is how many recent reads of a record are counted.
const maxHeat = int(heatMask / heatUnit)

// Heat returns the count of a record's recent reads, from 0 to 3, which [Disk.Touch] raises on a
// disk that evicts. It outlasts a clean close.
func (d *Disk) Heat(at Loc) int {
	cell := d.ledger.cellAt(at)
	if cell == nil {
		return 0
	}
	return int(word(cell.Load()) & heatMask / heatUnit)
}

// SetHeat is for a caller that counts reads by itself. Like Touch, it takes any Loc.
func (d *Disk) SetHeat(at Loc, heat int) {
	if cell := d.ledger.cellAt(at); cell != nil {
		cell.And(^uint32(heatMask))
		cell.Or(uint32(min(max(heat, 0), maxHeat)) * uint32(heatUnit))
	}
}

// writeHeat is for Close. Without the file, eviction only chooses worse for a while.
func (l *ledger) writeHeat(ctx context.Context, dir *dir) {
	heat := heatMap{}
	for _, s := range l.segments() {
		if s.dir != dir || s.hotBytes() == 0 {
			continue
		}
		bits := make([]byte, (s.count+3)/4)
		for ordinal := range s.count {
			bits[ordinal/4] |= byte(s.word(uint32(ordinal))&heatMask/heatUnit) << (ordinal % 4 * 2)
		}
		heat[s.name] = bits
	}
	if len(heat) == 0 {
		return
	}
	if err := writeDocument(ctx, dir, heatFile, &heat); err != nil {
		l.log.Warn("cannot record which blocks are hot", "error", err)
	}
}

// takeHeat gives a directory's loaded records their heat, and removes the file.
func (o *opening) takeHeat(ctx context.Context, c *candidate) error {
	if !slices.Contains(c.names, heatFile) {
		return nil
	}
	var heat heatMap
	_ = readDocument(ctx, c.dir, heatFile, &heat) // No block depends on it.
	for _, loaded := range o.loaders {
		s := loaded.s
		bits := heat[s.name]
		for ordinal := range min(s.count, 4*len(bits)) {
			s.flag(uint32(ordinal), word(bits[ordinal/4]>>(ordinal%4*2))*heatUnit&heatMask)
		}
	}
	return c.dir.fs.Remove(ctx, heatFile)
}
