// This node, its group, and their rates.

import { makeChart } from "./chart.js";
import { NONE, box, bytes, count, figure, gauge, pill, table, update } from "./parts.js";

const perSecond = (name, total) => ({ name, value: (step) => step[total] / step.seconds });

const CHARTS = [
  {
    title: "Messages a second", format: figure, base: 1000,
    lines: [
      perSecond("Stored by the group", "storedMessages"),
      perSecond("Received here", "receivedMessages"),
      perSecond("Delivered here", "deliveredMessages"),
    ],
  },
  {
    title: "Bytes a second", format: bytes, base: 1024,
    lines: [
      perSecond("Log growth", "logBytes"),
      perSecond("Received here", "receivedBytes"),
      perSecond("Delivered here", "deliveredBytes"),
    ],
  },
  {
    title: "Time of a sync", format: (millis) => `${figure(millis)} ms`, base: 1000,
    lines: [{ name: "Mean", value: (step) => (1000 * step.syncSeconds) / Math.max(step.syncs, 1) }],
  },
  { title: "Syncs a second", format: figure, base: 1000, lines: [perSecond("Commit log", "syncs")] },
];

/** Deleting a topic lowers a total, which is no negative rate. */
function stepsOf(history) {
  return history.slice(1).map((sample, at) => {
    const growth = Object.keys(sample).map((key) => [key, Math.max(0, sample[key] - history[at][key])]);
    return { ...Object.fromEntries(growth), age: history.at(-1).seconds - sample.seconds };
  });
}

function roleOf(replica, node) {
  if (replica.isOwn) return node.role;
  if (!replica.answers) return null;
  if (node.role === "master" || node.role === "slave") return replica.leads ? "master" : "slave";
  return replica.leads ? "leader" : replica.isLearner ? "learner" : "follower";
}

function replicaTable(node) {
  const tones = { ok: "good", stopping: "warn" };
  const role = (it) => roleOf(it, node);
  return table([
    { title: "Node", cell: (it) => [it.name, it.isOwn && box("span.faint", " (this node)")] },
    { title: "Role", cell: (it) => (role(it) ? pill(role(it), it.leads && "accent") : NONE) },
    { title: "Condition", cell: (it) => pill(it.condition, tones[it.condition] ?? "bad") },
    { title: "Lag", isNumber: true, cell: (it) => (it.lagBytes === null ? NONE : bytes(it.lagBytes)) },
    {
      title: "Disk", isNumber: true,
      cell: ({ diskUsedPercent: used }) => (used === null ? NONE : [`${used}%`, gauge(used / 100)]),
    },
  ], node.replicas);
}

function tilesOf(node) {
  const tile = (title, value, note) =>
    box("div.card.tile", box("span.faint", title), box("strong", value), box("span.faint", note));
  const some = (number, thing) => `${count(number)} ${thing}${number === 1 ? "" : "s"}`;
  return [
    tile("Term", count(node.term), `${some(node.elections, "election")} seen`),
    tile("Retained log", bytes(node.logBytes), `${bytes(node.unsyncedBytes)} not synced`),
    tile("Consumer groups", count(node.groups), `${some(node.topics, "topic")} in all`),
    tile("Connections", count(node.connections), "to this node"),
    tile("Delayed messages", count(node.timers), some(node.openTransactions, "open transaction")),
  ];
}

/** @param {Element} main */
export function overview(main) {
  const [tiles, replicas, charts] = [box("div.tiles"), box("div.scroll"), CHARTS.map(makeChart)];
  main.append(
    tiles,
    box("section.card", box("div.heading", box("h2", "Replicas")), replicas),
    box("div.charts", ...charts.map((chart) => chart.card)));
  return ({ node, history }) => {
    update(tiles, ...tilesOf(node));
    update(replicas, replicaTable(node));
    const steps = stepsOf(history);
    for (const chart of charts) chart.show(steps);
  };
}
