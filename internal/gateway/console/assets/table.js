import { h, patch } from "./dom.js";
import { count } from "./format.js";
import { state } from "./parts.js";
import { current, keep, kept, remember } from "./route.js";

const pageRows = 100;
const collator = new Intl.Collator("en", { numeric: true });
const compare = (a, b) => (typeof a === "number" && typeof b === "number" ? a - b : collator.compare(a ?? "", b ?? ""));

// A column has a label, a cell(row), perhaps a class as kind, and perhaps a key(row) to sort by.
export const countColumn = (label, key, cell = (row) => count(key(row))) => ({ label, kind: "number", key, cell });

// grid draws rows. head may change how a column's header is drawn.
export function grid(columns, rows, { head = (column) => [column.label], open } = {}) {
  const cells = (row) => columns.map((column) => h(`td.${column.kind ?? ""}`, { "data-label": typeof column.label === "string" && column.label }, [column.cell(row)]));
  const opener = (row) => (event) => {
    if (!event.target.closest("a") && getSelection().isCollapsed) open(row);
  };
  const header = (column) => {
    const [label, sorted] = head(column);
    return h(`th.${column.kind === "number" ? "number" : ""}`, { scope: "col", "aria-sort": sorted }, label);
  };
  return h("div.scroll", h("table",
    h("thead", h("tr", columns.map(header))),
    h("tbody", rows.map((row) => (open ? h("tr.opens", { onclick: opener(row) }, cells(row)) : h("tr", cells(row)))))));
}

// table is a panel of rows that can be sorted and paged, and filtered if search
// gives a row's text. empty has the title and text for when there are none.
export function table({ title, columns, empty, search, tools }) {
  const name = `table ${title ?? columns[0].label}`, before = kept(name) ?? {};
  let rows = [], incomplete, page = before.page ?? 0, sort = columns[before.sort], descending = before.descending;
  const body = h("div"), footer = h("footer");
  const filter = search && h("input", {
    type: "search", placeholder: "Filter  ( / )", "aria-label": "Filter", value: current().query.get("q"),
    oninput() {
      remember({ q: filter.value });
      choose(0);
    },
  });

  function head(column) {
    if (!column.key) return [column.label];
    const onclick = () => {
      [descending, sort] = [sort === column ? !descending : column.kind === "number", column];
      choose(0);
    };
    return [h("button", { onclick }, column.label), sort === column && (descending ? "descending" : "ascending")];
  }

  function choose(to) {
    turn(to);
    keep(name, { page, sort: columns.indexOf(sort), descending });
  }

  function turn(to) {
    const wanted = filter ? filter.value.trim().toLowerCase() : "";
    const found = rows.filter((row) => !wanted || search(row).toLowerCase().includes(wanted));
    if (sort) found.sort((a, b) => (descending ? -1 : 1) * compare(sort.key(a), sort.key(b)));
    page = Math.max(0, Math.min(to, Math.ceil(found.length / pageRows) - 1));
    const first = page * pageRows, shown = found.slice(first, first + pageRows), end = first + shown.length;
    patch(body, shown.length ? grid(columns, shown, { head }) : rows.length ? state("Nothing matches the filter") : incomplete ? state("Nothing could be listed") : state(...empty));
    patch(footer, found.length > pageRows && [
      h("span", `${count(first + 1)}–${count(end)} of ${count(found.length)}`),
      h("button.small.push", { disabled: page === 0, onclick: () => choose(page - 1) }, "Previous"),
      h("button.small", { disabled: end === found.length, onclick: () => choose(page + 1) }, "Next"),
    ]);
  }

  return {
    node: h("section.panel", (title || filter) && h("header", title && h("h2", title), filter, tools), body, footer),
    set(fresh, gap = fresh.incomplete) {
      [rows, incomplete] = [fresh, gap];
      turn(page);
    },
  };
}
