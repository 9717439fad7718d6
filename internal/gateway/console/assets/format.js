export const absent = "–";

const grouped = new Intl.NumberFormat("en-US");
const rounded = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });

// count is exact, also for an integer that came as a string.
export const count = (n) => (n == null ? absent : grouped.format(BigInt(n)));

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

function scaled(n, units) {
  if (n == null) return absent;
  let i = 0;
  for (; n >= 999.5 && i < units.length - 1; i++) n /= 1000;
  return rounded.format(n) + units[i];
}

export const size = (bytes) => scaled(bytes, [" B", " kB", " MB", " GB", " TB"]);
export const rate = (n) => scaled(n, ["/s", "k/s", "M/s", "G/s"]);
export const byteRate = (n) => (n == null ? absent : `${size(n)}/s`);
export const latency = (seconds) => (seconds === 0 ? "0" : scaled(seconds && seconds * 1e6, [" µs", " ms", " s"]));

// span gives the largest units of a duration.
export function span(ms, units = 2) {
  let rest = Math.round(ms / 1000);
  const parts = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]].map(([unit, seconds]) => {
    const n = Math.floor(rest / seconds);
    rest %= seconds;
    return n && n + unit;
  });
  const first = parts.findIndex(Boolean);
  return first < 0 ? `${Math.round(ms)}ms` : parts.slice(first, first + units).filter(Boolean).join(" ");
}

// time is in the browser's zone. It takes Unix milliseconds or ISO 8601.
export function time(when) {
  const date = new Date(/^-?\d+$/.test(when) ? Number(when) : when);
  if (when == null || date < 0) return absent;
  const local = new Date(date - date.getTimezoneOffset() * 60000);
  return isNaN(local) ? String(when) : local.toISOString().replace("T", " ").slice(0, -1);
}

// zoned gives a typed position that is a time without a zone the browser's, where the server would take its own.
export function zoned(position) {
  const [, day, clock = "00:00"] = position.trim().match(/^(\d{4}-\d\d-\d\d)(?:[ T]([\d:.]+))?$/i) ?? [];
  const east = -new Date(`${day}T${clock}`).getTimezoneOffset();
  if (!day) return position;
  if (isNaN(east)) throw new Error(`${position} is not a time such as 2026-01-31 09:00`);
  return `${day}T${clock}${east < 0 ? "-" : "+"}${new Date(Math.abs(east) * 60000).toISOString().slice(11, 16)}`;
}

export function dueIn(when) {
  if (!when) return absent;
  const left = new Date(when) - Date.now();
  return left > 0 ? `in ${span(left)}` : "now";
}
