// Turns the brokers' counters into rates and quantiles.

const keptSeconds = 300, longestStep = 15;
const counters = ["recordsIn", "recordsOut", "bytesIn", "bytesOut"];

// quantile interpolates within a bucket, and gives the last bound for what lies beyond it.
export function quantile(counts, bounds, q) {
  let rank = q * counts.reduce((sum, n) => sum + n, 0);
  if (!rank) return null;
  for (const [i, upper] of bounds.entries()) {
    const lower = bounds[i - 1] ?? 0;
    if (rank <= counts[i]) return lower + ((upper - lower) * rank) / counts[i];
    rank -= counts[i];
  }
  return bounds.at(-1);
}

// step returns what happened between two samples, in the cluster and on each
// broker. A broker that has restarted, or is missing from either, adds nothing.
export function step(before, after) {
  const point = { brokers: new Map() }, buckets = { produce: [], sync: [] };
  for (const now of after.brokers) {
    const then = before.brokers.find((b) => b.id === now.id && b.started === now.started && b.uptime < now.uptime);
    if (!then || now.uptime - then.uptime > longestStep) continue;
    const rates = {};
    for (const name of counters) {
      rates[name] = Number(BigInt(now[name]) - BigInt(then[name])) / (now.uptime - then.uptime);
      point[name] = (point[name] ?? 0) + rates[name];
    }
    point.brokers.set(now.id, rates);
    for (const [name, sums] of Object.entries(buckets)) now[name].forEach((n, i) => (sums[i] = (sums[i] ?? 0) + (n - then[name][i])));
  }
  for (const [name, sums] of Object.entries(buckets)) {
    point[`${name}50`] = quantile(sums, after.bounds, 0.5);
    point[`${name}99`] = quantile(sums, after.bounds, 0.99);
  }
  return point;
}

// The past outlives the overview, so that a look at another view does not lose it.
export const past = { sample: null, points: [] };

export function note(sample) {
  const at = Date.now() / 1000;
  if (past.sample) past.points = [...past.points.filter((p) => p.at > at - keptSeconds), { at, ...step(past.sample, sample) }];
  past.sample = sample;
}
