import { h, patch } from "./dom.js";
import { span, time } from "./format.js";
import { most } from "./parts.js";

const side = 1000, shortestSeconds = 30;

// ceiling returns a round number, with a round half, that is at least n.
function ceiling(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return power * [1, 1.5, 2, 3, 4, 6, 8, 10].find((step) => step * power >= n * (1 - 1e-9));
}

// runs splits points where a value is missing.
function runs(points, key) {
  const found = [[]];
  for (const point of points) point[key] == null ? found.push([]) : found.at(-1).push(point);
  return found.filter((run) => run.length);
}

// chart plots fields of points against their time. series maps a field to its
// label, and floor is the least top of the scale.
export function chart(title, series, format, floor) {
  const node = h("section.panel"), keys = Object.keys(series);
  let points = [], pointer = null;

  function point(event) {
    const box = event.currentTarget.getBoundingClientRect();
    pointer = event.type === "pointerleave" ? null : (side * (event.clientX - box.left)) / box.width;
    draw();
  }

  function draw() {
    const last = points.at(-1), seconds = Math.max(shortestSeconds, last ? last.at - points[0].at : 0);
    const top = ceiling(Math.max(floor, ...keys.map((key) => most(points, (p) => p[key]))));
    const x = (p) => Math.round(side * (1 - (last.at - p.at) / seconds));
    const trace = (run, key) => run.map((p) => `${x(p)},${Math.round(side * (1 - p[key] / top))}`).join(" ");
    const picked = pointer != null && last && points.reduce((a, b) => (Math.abs(x(a) - pointer) < Math.abs(x(b) - pointer) ? a : b));
    const plot = (key, i) => [
      h(`path.area.series${i}`, { d: runs(points, key).map((run) => `M${x(run[0])},${side} ${trace(run, key)} V${side}Z`).join("") }),
      h(`path.line.series${i}`, { d: runs(points, key).map((run) => `M${trace(run, key)} h0`).join("") }),
    ];
    const entry = (key, i) => h("span", h(`i.series${i}`), `${series[key]} `, h("b", format((picked || last)?.[key])));
    patch(node,
      h("header", h("h2", title), h("div.legend.push", keys.map(entry))),
      h("div.chart",
        h("div.y", [top, top / 2, 0].map((n) => h("span", format(n)))),
        h("svg", { viewBox: `0 0 ${side} ${side}`, preserveAspectRatio: "none", role: "img", "aria-label": `${title} over time`, onpointermove: point, onpointerleave: point },
          h("path.grid", { d: [0, side / 2, side].map((y) => `M0,${y} H${side}`).join("") }),
          keys.map(plot).reverse(),
          picked && h("path.cursor", { d: `M${x(picked)},0 V${side}` })),
        h("div.x", h("span", `${span(seconds * 1000)} ago`), h("span", picked ? time(Math.round(picked.at * 1000)).slice(11, 19) : "now"))));
  }

  return {
    node,
    set(fresh) {
      points = fresh;
      draw();
    },
  };
}
