package blockd

// The reads that the quotas' log has counted outlast a clean close as the heat of their records.

// saveQuotaHeat is for Close, once all blocks have their records.
func (t *table) saveQuotaHeat() {
	for _, q := range t.quotas.all() {
		if !q.Evict {
			continue
		}
		for _, e := range t.scanQuota(q) {
			t.disk.SetHeat(e.loc(), int(q.sweep.reads.useOf(e.Version).reads))
		}
	}
}

// loadQuotaHeat is for Open. It takes those reads to have been made just now.
func (t *table) loadQuotaHeat() {
	for _, q := range t.quotas.all() {
		if !q.Evict {
			continue
		}
		for _, e := range t.scanQuota(q) {
			for range t.disk.Heat(e.loc()) {
				q.sweep.reads.note(e.Version, t.latestVersion())
			}
		}
	}
}
