// Message lookup. The search is in the address, so it can be linked to.

import { box, bytes, count, element, load } from "./parts.js";

const FIELDS = [
  ["topic", "Topic", "label.wide", {}],
  ["find", "Key or message id", "label.wide", { placeholder: "Leave empty for the newest" }],
  ["queue", "Queue", "label", { type: "number", min: 0 }],
  ["offset", "Up to offset", "label", { type: "number", min: 0 }],
];

/** A producer may give any number as its time. */
function time(millis) {
  const date = new Date(millis);
  return Number.isNaN(date.getTime()) ? String(millis) : date.toISOString().replace("T", " ").replace("Z", " UTC");
}

const list = (pairs) => box("dl", ...pairs.flatMap(([name, value]) => [box("dt", name), box("dd", value)]));

function entry(message, at) {
  const { body } = message;
  const about = [
    `${bytes(message.bodyBytes)} stored`,
    body.isCompressed && "compressed",
    body.isHex && "in hexadecimal",
    body.isCut && "only the start is shown",
  ];
  return element("details", at ? {} : { open: "" },
    box("summary",
      box("span.faint", time(message.storedMillis)),
      box("span", `queue ${message.queue}, offset ${message.offset}`),
      box("span.preview", body.text.slice(0, 200))),
    box("div.message",
      list([
        ["Id", message.id],
        ["Topic", message.topic],
        ["Sent", `${time(message.bornMillis)}, from ${message.bornHost}`],
        ["Retries", count(message.retries)],
      ]),
      box("div.properties", box("h3", "Properties"), list(message.properties)),
      box("div", box("h3", "Body"), box("pre", body.text), box("span.faint", about.filter(Boolean).join(", ")))));
}

/** @param {URLSearchParams} search */
async function find(search) {
  if (!search.size) return box("p.card.note", "Give a topic, with or without a key, or a message's id alone.");
  try {
    const found = await load(`api/messages?${search}`);
    return found.length ? box("section.card", ...found.map(entry)) : box("p.card.note", "No message was found.");
  } catch (error) {
    return box("p.error", error.message);
  }
}

/**
 * @param {Element} main
 * @param {URLSearchParams} search
 */
export function messages(main, search) {
  const inputs = FIELDS.map(([name, title, label, attributes]) =>
    box(label, title, element("input", { name, value: search.get(name) ?? "", spellcheck: "false", ...attributes })));
  const [form, results] = [box("form.card", ...inputs, box("button", "Find")), box("div.stack")];
  const run = async () => {
    results.replaceChildren(box("p.card.note", "Looking…"));
    results.replaceChildren(await find(search));
  };
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const given = [...new FormData(form)].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value);
    const next = new URLSearchParams(given);
    if (String(next) === String(search)) run();
    else location.hash = `#messages?${next}`;
  });

  let isMounted = false;
  return ({ showsMessages }) => {
    if (isMounted) return;
    isMounted = true;
    if (showsMessages) {
      main.append(form, results);
      run();
    } else {
      main.append(box("p.card.note", "This node shows no messages. Set httpMessageLookup=true to allow it."));
    }
  };
}
