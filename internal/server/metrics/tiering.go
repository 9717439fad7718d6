package metrics

import "time"

// tiering reports the broker's use of the object store. A broker without a store or a tiered topic
// has none of these series.
func (s scrape) tiering() {
	stored, pending := map[string]int64{}, map[string]int64{}
	var lag time.Duration
	stuck := 0
	for topic, p := range s.Replicas.LedTiered() {
		stored[topic] += p.TieredBytes
		pending[topic] += p.PendingBytes
		if lag = max(lag, p.Lag); p.Problem != "" {
			stuck++
		}
	}
	problem := s.Keeper.Problem()
	if s.Tier == nil && problem == nil {
		return
	}
	s.byTopic(tieredBytes, stored)
	s.byTopic(tieredPending, pending)
	s.put(tieredLag, lag.Seconds())
	s.put(tieredStuck, float64(stuck))
	s.flag(storeUsable, problem == nil)
	if s.Tier == nil {
		return
	}
	stats := s.Tier.Stats()
	s.put(storeCalls, float64(stats.Uploads), "upload")
	s.put(storeCalls, float64(stats.Reads), "read")
	s.put(storeBytes, float64(stats.UploadedBytes), "upload")
	s.put(storeBytes, float64(stats.ReadBytes), "read")
	s.put(storeErrors, float64(stats.UploadErrors), "upload")
	s.put(storeErrors, float64(stats.ReadErrors), "read")
	s.put(storeDamaged, float64(stats.Damaged))
	objects, bytes := s.Keeper.Removed()
	s.put(storeCalls, float64(objects), "delete")
	s.put(storeBytes, float64(bytes), "delete")
	s.put(cacheLookups, float64(stats.CacheHits), "hit")
	s.put(cacheLookups, float64(stats.CacheMisses), "miss")
	s.put(cacheBytes, float64(stats.CacheBytes))
}
