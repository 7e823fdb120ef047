// Shows the page that the address names, and refreshes it while it is visible.

import { consumers, topics } from "./lists.js";
import { messages } from "./messages.js";
import { overview } from "./overview.js";
import { box, load, pill, update } from "./parts.js";

const REFRESH_MILLIS = 2000;

/** Each fills an empty element, and returns the function that refreshes it from the node's report. */
const PAGES = new Map(Object.entries({ overview, topics, consumers, messages }));

const [identity, trouble, footer] = ["#identity", "#trouble", "footer"].map((it) => document.querySelector(it));

function showFrame({ node, user, version }) {
  document.title = `${node.name} · ${node.brokerName} · keelmq`;
  update(identity,
    box("span.faint", `${node.cluster} / ${node.brokerName} /`),
    box("strong", node.name),
    pill(node.role, node.leads && "accent"),
    node.notReady ? pill("not ready", "bad") : pill("ready", "good"));
  update(trouble, node.notReady && box("p", `Not ready: ${node.notReady}.`));
  update(footer, `keelmq ${version} · read-only`, user && ` · signed in as ${user}`);
}

async function route() {
  const [wanted, query] = location.hash.slice(1).split("?");
  const name = PAGES.has(wanted) ? wanted : "overview";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  const main = box("main");
  document.querySelector("main").replaceWith(main);
  const refresh = PAGES.get(name)(main, new URLSearchParams(query));
  while (main.isConnected) {
    try {
      const report = await load("api/node");
      showFrame(report);
      await refresh(report);
      main.classList.remove("stale");
    } catch (error) {
      update(trouble, box("p", error.message));
      main.classList.add("stale");
    }
    await new Promise((resume) => setTimeout(resume, REFRESH_MILLIS));
    // A hidden tab gets no frames, and so asks nothing.
    await new Promise(requestAnimationFrame);
  }
}

addEventListener("hashchange", route);
route();
