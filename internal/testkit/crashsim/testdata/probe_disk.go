package mmapdisk

// The simulator's build adds this file to package mmapdisk.

func (d *Disk) ProbeFile(at Loc) (dir, name string) {
	if s := d.ledger.segmentAt(at.slot()); s != nil {
		return s.dir.path, s.name
	}
	return "", ""
}
