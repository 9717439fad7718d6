import { get } from "../api.js";
import { line } from "../bytes.js";
import { chart } from "../chart.js";
import { h, patch } from "../dom.js";
import { absent, byteRate, count, latency, rate, span } from "../format.js";
import { badge, bar, heading, most, stats } from "../parts.js";
import { poll } from "../poll.js";
import { countColumn, table } from "../table.js";
import { note, past } from "../traffic.js";

export function overview({ signal }) {
  let cluster;
  const id = h("span.muted.mono"), scope = h("span.muted.push"), figures = h("div");
  const rates = (b) => past.points.at(-1)?.brokers.get(b.id);
  const rateColumn = (label, name) => ({ label, kind: "number", cell: (b) => h("span.beside", byteRate(rates(b)?.[name])) });
  const uptime = (b) => past.sample?.brokers.find((s) => s.id === b.id)?.uptime;
  const brokers = table({
    title: "Brokers", tools: scope, empty: ["No brokers"],
    columns: [
      { label: "Id", key: (b) => b.id, cell: (b) => h("b", b.id) },
      { label: "State", cell: (b) => [b.up ? badge("Up", "good") : badge("Down", "bad"), " ", b.draining && badge("Draining", "warn")] },
      { label: "Address", kind: "wide", cell: (b) => [h("span.mono", b.address ? line(b.address) : absent), b.rack ? h("span.muted", " in rack ", line(b.rack)) : null] },
      { label: "Controller", cell: (b) => (cluster.voters?.includes(b.id) ? (b.id === cluster.controller ? "Leader" : h("span.muted", "Voter")) : absent) },
      { label: "Version", cell: (b) => (b.version ? h("span.mono.muted", { title: b.version }, line(b.version.replace(/^v0\.0\.0-\d+-/, ""))) : absent) },
      countColumn("Uptime", uptime, (b) => (uptime(b) ? span(uptime(b) * 1000) : absent)),
      rateColumn("In", "bytesIn"),
      rateColumn("Out", "bytesOut"),
      countColumn("Replicas", (b) => b.replicas),
      countColumn("Leads", (b) => b.leads, (b) => bar(b.leads, most(cluster.brokers, (each) => each.leads))),
    ],
  });
  const charts = [
    chart("Records", { recordsIn: "In", recordsOut: "Out" }, rate, 10),
    chart("Bytes", { bytesIn: "In", bytesOut: "Out" }, byteRate, 1000),
    chart("Produce latency", { produce50: "p50", produce99: "p99" }, latency, 0.001),
    chart("Disk sync time", { sync50: "p50", sync99: "p99" }, latency, 0.001),
  ];

  const live = poll(signal, h("div.pair", charts.map((c) => c.node)), async () => {
    note(await get("traffic", signal));
    for (const c of charts) c.set(past.points);
    if (!cluster) return;
    brokers.set(cluster.brokers);
    const silent = cluster.brokers.filter((b) => uptime(b) == null).map((b) => b.id);
    return silent.length > 0 && `the charts are incomplete: they have no figures from ${silent.length > 1 ? "brokers" : "broker"} ${silent.join(", ")}`;
  }, 1000);

  const status = poll(signal, [figures, live.node, brokers.node], async () => {
    cluster = await get("cluster", signal);
    const up = cluster.brokers.filter((b) => b.up).length, awaited = cluster.feature_level_awaits;
    const others = cluster.listed.topics + cluster.listed.internal < cluster.topics ? "internal or hidden" : "internal";
    const share = (listed, all) => [count(listed), all > listed && h("small.muted", ` and ${count(all - listed)} ${others}`)];
    patch(scope, cluster.voters.length ? "Counts include the internal topics." : "Counts cover only the topics that you may see.");
    patch(id, "cluster ", line(cluster.id));
    patch(figures, stats(
      ["Brokers up", `${up} of ${cluster.brokers.length}`, up < cluster.brokers.length && "bad"],
      ["Feature level", [count(cluster.feature_level), awaited.length > 0 && h("small", ` next awaits ${awaited.join(", ")}`)], awaited.length > 0 && "warn"],
      ["Topics", share(cluster.listed.topics, cluster.topics)],
      ["Partitions", share(cluster.listed.partitions, cluster.partitions)],
      ["Under-replicated", count(cluster.under_replicated), cluster.under_replicated && "warn"],
      ["Leaderless", count(cluster.leaderless), cluster.leaderless && "bad"],
      ...(cluster.moving ? [["Moving", count(cluster.moving)]] : [])));
    brokers.set(cluster.brokers);
  });
  return [heading("Overview", id), status.node];
}
