// The tables of topics and of consumer groups. Both show the whole broker group's figures.

import { NONE, box, count, duration, element, figure, gauge, load, pill, table, update } from "./parts.js";

const MAX_ROWS = 200;
/** Consumers commit every few seconds, so a shorter look would jump about. */
const RATE_WINDOW_MILLIS = 30_000;

/** Turns totals, as they are loaded again and again, into rates. */
class Rates {
  /** @type {{at: number, totals: Map<string, number>}[]} */
  #readings = [];

  /** @param {[string, number][]} totals */
  add(totals) {
    const at = performance.now();
    this.#readings.push({ at, totals: new Map(totals) });
    while (at - this.#readings[1]?.at >= RATE_WINDOW_MILLIS) this.#readings.shift();
  }

  /** @param {string} key */
  of(key) {
    const [first, last] = [this.#readings.find((it) => it.totals.has(key)), this.#readings.at(-1)];
    const grown = Math.max(0, last.totals.get(key) - first.totals.get(key));
    return first === last ? NONE : figure((1000 * grown) / (last.at - first.at));
  }
}

const topicLink = (topic) => element("a", { href: `#messages?${new URLSearchParams({ topic })}` }, topic);

/**
 * Adds a card with a filter, and returns the function that gives it columns and rows.
 * @param {Element} main
 * @param {{title: string, empty: string, namesOf: (row: object) => string, extras: string,
 *   isExtra: (row: object) => boolean}} list Extras are hidden until they are asked for.
 */
function mountList(main, { title, empty, namesOf, extras, isExtra }) {
  const filter = element("input", { type: "search", placeholder: "Filter", "aria-label": "Filter" });
  const showsExtras = element("input", { type: "checkbox" });
  const heading = box("div.heading", box("h2", title), box("label.faint", showsExtras, ` ${extras}`), filter);
  const body = box("div.scroll");
  main.append(box("section.card", heading, body));

  let [columns, rows, omitted] = [[], [], 0];
  function draw() {
    const wanted = filter.value.trim().toLowerCase();
    const matches = rows.filter((row) =>
      (showsExtras.checked || !isExtra(row)) && namesOf(row).toLowerCase().includes(wanted));
    const notes = [
      !matches.length && (wanted ? "Nothing matches the filter." : empty),
      matches.length > MAX_ROWS && `These are the first ${MAX_ROWS} of ${count(matches.length)}; filter to see others.`,
      omitted > 0 && `${count(omitted)} more, with less lag, are left out.`,
    ].filter(Boolean);
    update(body, table(columns, matches.slice(0, MAX_ROWS)), notes.length > 0 && box("p.note", notes.join(" ")));
  }
  heading.addEventListener("input", draw);
  return (newColumns, newRows, newOmitted = 0) => {
    [columns, rows, omitted] = [newColumns, newRows, newOmitted];
    draw();
  };
}

/** @param {Element} main */
export function topics(main) {
  const rates = new Rates();
  const show = mountList(main, {
    title: "Topics", empty: "There are no topics yet.", namesOf: (it) => it.name,
    extras: "System and retry topics", isExtra: (it) => it.isSystem,
  });
  const access = { 6: ["read, write"], 4: ["read only", "warn"], 2: ["write only", "warn"], 0: ["closed", "bad"] };
  const columns = [
    { title: "Topic", cell: (it) => topicLink(it.name) },
    { title: "Permission", cell: (it) => pill(...access[it.permission & 6]) },
    { title: "Queues", isNumber: true, cell: (it) => count(it.queues) },
    { title: "Messages held", isNumber: true, cell: (it) => count(it.heldMessages) },
    { title: "Stored a second", isNumber: true, cell: (it) => rates.of(it.name) },
  ];
  return async () => {
    const rows = await load("api/topics");
    rates.add(rows.map((it) => [it.name, it.storedMessages]));
    show(columns, rows);
  };
}

/** @param {Element} main */
export function consumers(main) {
  const rates = new Rates();
  const namesOf = (it) => `${it.group} ${it.topic}`;
  const show = mountList(main, {
    title: "Consumer groups", empty: "No group has committed an offset yet.", namesOf,
    extras: "Idle retry topics", isExtra: (it) => it.topic.startsWith("%RETRY%") && !it.lagMessages,
  });
  const age = (it) => (!it.lagMessages ? NONE : it.lagMillis === null ? "unknown" : duration(it.lagMillis / 1000));
  return async () => {
    const { rows, omittedRows, ...byGroup } = await load("api/groups");
    // Maps, because a group may be called `constructor`.
    const [online, dead] = [byGroup.consumers, byGroup.deadLetters].map((it) => new Map(Object.entries(it)));
    const deadLetters = ({ group }) => Object.assign(topicLink(`%DLQ%${group}`), { textContent: count(dead.get(group)) });
    rates.add(rows.map((it) => [namesOf(it), it.consumedMessages]));
    show([
      { title: "Group", cell: (it) => it.group },
      { title: "Topic", cell: (it) => topicLink(it.topic) },
      {
        title: "Consumers",
        cell: ({ group }) => (online.has(group) ? pill(`${online.get(group)} online`, "good") : pill("offline")),
      },
      { title: "Lag", isNumber: true, cell: (it) => [count(it.lagMessages), gauge(it.lagMessages / rows[0].lagMessages)] },
      { title: "Oldest waiting", isNumber: true, cell: age },
      { title: "Consumed a second", isNumber: true, cell: (it) => rates.of(namesOf(it)) },
      { title: "Dead letters", isNumber: true, cell: (it) => (dead.get(it.group) ? deadLetters(it) : NONE) },
    ], rows, omittedRows);
  };
}
